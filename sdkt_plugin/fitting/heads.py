"""Fitting a head to one labelled set of features, for classes of any sizes or for numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.api.head import Head
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.settings import field_names, tuning_points
from sdkt_plugin.fitting.folds import AnyOutOfFold, judged, out_of_fold
from sdkt_plugin.fitting.value_scale import ValueScale
from sdkt_plugin.rvm.convergence import tally
from sdkt_plugin.strategies.adapted.strategies import AdaptedRVM
from sdkt_plugin.strategies.adapted.table.strategy import TableRVM

DEFAULT_STRATEGY = "rvm-adapted"
VECTORS_A_CLASS = 5
"""The items that a strategy may keep for each class, unless it `has_own_budget`."""

# A table's few columns need few rows. A regression on an encoder's many features needs more.
_SHARE_KEPT_OF_ROWS = 0.1
_FEWEST_KEPT_OF_ROWS = 5
_SHARE_KEPT_FOR_VALUES = 0.25
_FEWEST_KEPT_FOR_VALUES = 25
_MOST_KEPT = 200


@dataclass(frozen=True)
class Steering:
    """The items that a head must keep, and those that it may not keep.

    Attributes:
        keep: a mask `(items,)`.
        forbid: a mask `(items,)`.
    """

    keep: Tensor
    forbid: Tensor


@dataclass(frozen=True)
class Trusted:
    """Masks of the labels that may teach a head.

    Attributes:
        overall: `(items,)`, for the final fit.
        by_fold: for each fold, a mask of the items outside it, which was made without seeing it.
            None if the folds trust every label.
    """

    overall: Tensor
    by_fold: Sequence[Tensor] | None


@dataclass(frozen=True)
class Calibrated:
    """A fitted head whose temperature was learned by cross-validation.

    Attributes:
        head: fitted to all the items.
        held_out: what the folds predicted; None if there were none.
        tuned: the settings that the folds chose.
    """

    head: Any
    held_out: AnyOutOfFold | None
    tuned: dict[str, Any]


def fit_calibrated(
    strategy: Strategy,
    kernel: Kernel,
    features: Tensor,
    labels: Tensor,
    folds: Sequence[Tensor],
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    steering: Steering | None = None,
    trusted: Trusted | None = None,
    fit_head: Callable[..., Head] | None = None,
    scale: ValueScale | None = None,
) -> Calibrated:
    """Fit a head, and choose its settings and its temperature by cross-validation.

    Every fold has a whole fit of its own, metric included, so none has seen what it predicts.

    Args:
        strategy: any that is not transductive.
        kernel: the encoder's kernel.
        features: `(items, d)`.
        labels: `(items,)`, or numbers `(items, 1)`.
        folds: masks `(items,)` of the items to hold out, from `make_folds`.
        grid: values of settings, of which the most accurate out of fold are taken.
        steering: of the final fit alone, since it may rest on labels that a fold holds out.
        trusted: the labels that may teach; by default all. Held-out items count either way.
        fit_head: makes each fit, in place of `fit_balanced` and with its arguments.
        scale: for numbers, that on which they are fitted. The head then gets a `ValueCalibration`,
            whose deviation follows the answer where the held-out errors do.
    """

    def fit(point: Mapping[str, Any]) -> partial[Head]:
        return partial(fit_head or fit_balanced, strategy.with_settings(**point), kernel)

    tuned: dict[str, Any] = {}
    held_out = None
    weights = trusted.overall if trusted else None
    fold_weights = trusted.by_fold if trusted else None
    with tally():
        if folds:
            tried = (
                (point, out_of_fold(fit(point), features, labels, folds, fold_weights, scale))
                for point in tuning_points(grid or {})
            )
            tuned, held_out = max(tried, key=lambda each: each[1].merit())
        head = fit(tuned)(features, scale.scores_of(labels) if scale else labels, steering, weights)
    # Without folds, the fit's own items have to do.
    basis = held_out or judged(labels, head.predict(features[None]).map(lambda x: x[0]), scale)
    head = replace(head, calibration=basis.calibration())
    return Calibrated(head=head, held_out=held_out, tuned=tuned)


def usual_budget(items: int, classes: int, *, of_rows: bool) -> int | None:
    """Return how many of a user's labelled items a head may keep, or None to leave that open.

    Args:
        items: how many there are.
        classes: their number, or 0 if the targets are numbers.
        of_rows: whether the items are rows of a table.
    """
    if of_rows:
        return max(min(int(_SHARE_KEPT_OF_ROWS * items), _MOST_KEPT), _FEWEST_KEPT_OF_ROWS, classes)
    if not classes:
        return max(min(int(_SHARE_KEPT_FOR_VALUES * items), _MOST_KEPT), _FEWEST_KEPT_FOR_VALUES)
    return None


def strategy_for(
    name: str,
    classes: int,
    settings: Mapping[str, Any],
    budget: int | None = None,
    *,
    of_columns: bool = False,
) -> Strategy:
    """Build a registered strategy with the defaults that suit a user's labelled set.

    As far as it has those settings, it centres its kernel and keeps five items a class.

    Args:
        name: its name under `sdkt.strategies`.
        classes: the number of classes, or 0 if the targets are numbers.
        settings: the user's values, which outrank those defaults.
        budget: the most items to keep, in place of five a class; see `usual_budget`.
        of_columns: whether the features are a table's own columns, for which `rvm-adapted` has a
            form of its own.

    Raises:
        SdktError: if the strategy is transductive, or cannot predict numbers.
    """
    kind = registry.strategies.load(name)
    if of_columns and kind is AdaptedRVM:
        kind = TableRVM
    usual: dict[str, Any] = {"centre": True}
    if not kind.has_own_budget:
        # The token price only stops two copies of an item from both being kept.
        usual |= {"price": 0.01, "max_vectors": VECTORS_A_CLASS * classes}
    if budget:
        usual["max_vectors"] = budget
    known = field_names(kind.Settings)
    strategy = kind(**{key: value for key, value in usual.items() if key in known} | dict(settings))
    if strategy.transductive:
        raise SdktError(
            f"{name} is transductive, and here each item is judged alone; choose another"
        )
    if not (classes or strategy.regression):
        raise SdktError(f"{name} predicts only classes; choose another, such as rvm-adapted or gp")
    return strategy._for_targets(real=not classes)


def balanced(labels: Tensor) -> Tensor:
    """Return the items' positions in order, with each small class repeated up to the mean size."""
    sizes = labels.bincount()
    mean_size = len(labels) // len(sizes)
    return torch.repeat_interleave((mean_size // sizes).clamp_min(1)[labels])


def fitted_positions(strategy: Strategy, labels: Tensor) -> Tensor:
    """Return the positions that `fit_balanced` gives a strategy, with any repeats."""
    if strategy.balances_classes or labels.is_floating_point():
        return torch.arange(len(labels))
    return balanced(labels)


def fit_balanced(
    strategy: Strategy,
    kernel: Kernel,
    features: Tensor,
    labels: Tensor,
    steering: Steering | None = None,
    weights: Tensor | None = None,
    *,
    repeating: bool = True,
) -> Any:
    """Fit a head in which a small class has about as much say as a large one.

    Least squares would ignore a small class, so its items are repeated, unless the strategy
    `balances_classes` itself.

    Args:
        strategy: any that is not transductive.
        kernel: the encoder's kernel.
        features: `(items, d)`.
        labels: `(items,)`, or numbers `(items, outputs)`, which need no balancing.
        steering: a strategy that cannot be steered is fitted without the forbidden items.
        weights: `(items,)`, how much each item counts, or a mask. Any strategy can leave out the
            items of weight 0, but only some can weigh the others.
        repeating: if false, no item is repeated, as none is in a benchmark.

    Returns:
        A head of one task, whose `index` and `kept` refer to the rows of `features`.
    """
    used = torch.arange(len(labels)) if weights is None else weights.nonzero()[:, 0]
    source = used[fitted_positions(strategy, labels[used])] if repeating else used
    if steering and (steering.keep | steering.forbid).any():
        first_repeat = source.diff(prepend=source[:1] - 1) > 0
        steered = strategy.steered(steering.keep[source] & first_repeat, steering.forbid[source])
        if steered is None:
            source = source[~steering.forbid[source]]
        else:
            strategy = steered
    if weights is not None and (weights[source] != 1).any():
        strategy = strategy.weighted(weights[source])
    if torch.equal(source, torch.arange(len(labels), device=source.device)):
        return strategy.fit(kernel, features[None], labels[None])
    head = strategy.fit(kernel, features[source][None], labels[source][None])
    return renumbered(head, source, len(labels))


def renumbered(head: Head, source: Tensor, items: int) -> Any:
    """Return a head whose `index` and `kept` refer to other rows than those it was fitted to.

    Args:
        head: of one task.
        source: for each row that it was fitted to, the position among the others.
        items: how many the others are.
    """
    if isinstance(head, KernelHead):
        head = replace(head, index=torch.where(head.index < 0, -1, source[head.index]))
    if head.kept is None:
        return head
    nothing = head.kept.new_zeros(1, items, head.kept.shape[2])
    return replace(head, kept=nothing.index_add_(1, source, head.kept))
