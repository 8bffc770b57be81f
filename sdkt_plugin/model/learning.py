"""From the features of labelled examples to a head: folds, wrong labels, the fit and its scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.example import labels_of
from sdkt_plugin.api.head import Head
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.api.targets import VALUES
from sdkt_plugin.base.errors import SdktError, some, warn
from sdkt_plugin.base.grouping import positions_by_key
from sdkt_plugin.base.progress import notice
from sdkt_plugin.base.settings import AUTO, as_plain_data
from sdkt_plugin.explain.cells import find_cells, find_lookalikes
from sdkt_plugin.fitting.conformal import HeldOutErrors, HeldOutScores
from sdkt_plugin.fitting.folds import (
    AnyOutOfFold,
    OutOfFoldValues,
    Scores,
    class_numbers,
    in_fold_order,
    make_folds,
    out_of_fold,
)
from sdkt_plugin.fitting.full_gp import fit_full_gp
from sdkt_plugin.fitting.heads import (
    Trusted,
    fit_balanced,
    fit_calibrated,
    strategy_for,
    usual_budget,
)
from sdkt_plugin.fitting.neighbourhoods import Extent
from sdkt_plugin.fitting.private import fit_on_means
from sdkt_plugin.fitting.suspects import Suspicion, believed, believed_by_fold, find_suspects
from sdkt_plugin.fitting.value_calibration import PredictedValues
from sdkt_plugin.fitting.value_scale import ValueScale, choose_scale
from sdkt_plugin.fitting.value_scores import ValueScores
from sdkt_plugin.modalities.grouping import Grouping
from sdkt_plugin.modalities.table.leaks import are_rows
from sdkt_plugin.model.embedding import Embedded
from sdkt_plugin.model.encoder import ModelEncoder
from sdkt_plugin.model.family import in_order_of_prior, warn_of_opposite_prior
from sdkt_plugin.model.fitted import Suspect
from sdkt_plugin.model.pins import PinsAndBars
from sdkt_plugin.model.settings import FitSettings
from sdkt_plugin.model.targets import as_targets, class_names, target_of

# The full GP is only a yardstick, and its cost grows with the cube of the examples.
MAX_EXAMPLES_FOR_THE_GP = 4000


@dataclass(frozen=True)
class Learned:
    """A head, and all that was found on the way to it.

    Attributes:
        classes: their names, in the order of the head's scores; none if it predicts numbers.
        strategy: what fitted the `head`, whose vectors are numbered among the kept examples.
        kept: the positions of those among all examples.
        cells: for each of `kept`, the positions of the others that it stands for.
        barred: `(examples,)`, true for those that may not be evidence.
        folds: how many there were.
        predicted: what the folds predicted, if there were any.
        gp: the cross-validated scores of the full GP.
        held_out: what conformal sets or intervals and the novelty threshold are made from.
        extent: what novelty is measured from, if the head predicts numbers.
        tuned: the settings that the folds chose.
        suspects: the labels that look wrong, the worst first.
    """

    classes: list[str]
    strategy: Strategy
    head: Head
    kept: list[int]
    cells: Mapping[int, list[int]]
    barred: Tensor
    folds: int
    predicted: AnyOutOfFold | None
    gp: Scores | ValueScores | None
    held_out: HeldOutScores | HeldOutErrors | None
    extent: Extent | None
    tuned: dict[str, Any]
    suspects: list[Suspect]

    @property
    def sparse(self) -> Any:
        """The cross-validated `Scores` or `ValueScores` of this kind of head, or None."""
        return self.predicted.scores() if self.predicted else None

    @property
    def pairs(self) -> list[tuple[float, float]]:
        """The true and the cross-validated number of each example; none if it predicts classes."""
        if self.classes or self.predicted is None:
            return []
        values = PredictedValues(self.predicted.prediction).values
        both = torch.cat([self.predicted.labels, values], dim=1)
        return [(true, predicted) for true, predicted in both.tolist()]


def learn_head(
    embedded: Embedded,
    grouping: Grouping,
    encoder: ModelEncoder,
    settings: FitSettings,
    pins: PinsAndBars,
    *,
    keeps_means: bool,
) -> Learned:
    """Fit a head to the classes or the numbers of some examples, and cross-validate it.

    Args:
        embedded: the labelled examples with their features.
        grouping: which of them share a fold, and which are copies.
        encoder: gave the features. If the fit follows its `family`, the head is fitted as in the
            run's own test: from every label as it stands, and with the run's temperature.
        settings: the strategy with its settings, and those of the folds.
        pins: what must be evidence, and what must not.
        keeps_means: whether the head may keep only means of several examples; see `fit_on_means`.
    """
    examples, features = embedded.examples, embedded.features
    kernel = encoder.kernel
    originals = grouping.originals
    classes = _classes_of(embedded, encoder)
    targets = as_targets(examples, classes)
    family = encoder.family
    if family and not family.is_followed_by(target_of(examples), settings.own.strategy):
        family = None

    of_rows = are_rows(examples)
    budget = usual_budget(len(examples), len(classes), of_rows=of_rows)
    budget = budget and max(budget, pins.count(embedded) + len(classes))
    strategy = strategy_for(
        settings.own.strategy,
        len(classes),
        settings.of_strategy,
        budget,
        of_columns=of_rows and encoder.untrained,
    )
    folds = make_folds(features, targets, grouping.groups, settings.own.seed)
    # A run's own head knows no scale, and a noise that is given is in the numbers' own units.
    has_own_units = bool(family) or settings.of_strategy.get("noise") not in (None, AUTO)
    scale = None if classes or has_own_units else choose_scale(kernel, features, targets)
    scaled = scale.scores_of(targets) if scale else targets

    doubts = find_suspects(kernel, features, scaled, originals, may_overlap=of_rows)
    if scale:
        doubts = [each._replace(suggested=_number_at(each.suggested, scale)) for each in doubts]
    acted_on = [] if family else [doubt for doubt in doubts if not doubt.harmless]
    steering = pins.steering(embedded, originals, strategy, [each.position for each in acted_on])
    # A suspect that is not barred is pinned, or is all that its class has left.
    teachers = ~steering.forbid
    # Only a strategy that can be steered can learn from an example without keeping it.
    if strategy.steered(steering.keep, steering.forbid):
        teachers |= believed(acted_on, len(examples))
    by_fold = None
    if not family:
        by_fold = believed_by_fold(kernel, features, scaled, folds, originals, may_overlap=of_rows)
    trusted = Trusted(overall=teachers, by_fold=by_fold)

    fit_head: Callable[..., Head] = partial(fit_balanced, repeating=not family)
    fitted = fit_calibrated(
        strategy,
        kernel,
        features,
        targets,
        folds,
        grid=settings.tuning_grid(strategy),
        steering=steering,
        trusted=trusted,
        fit_head=fit_on_means if keeps_means else fit_head,
        scale=scale,
    )
    head, kept = _numbered_among_kept(fitted.head, pins.noun)
    pins.require_met([examples[position] for position in kept])
    if family and (own := family.calibration(as_plain_data(strategy.settings) | fitted.tuned)):
        head = replace(head, calibration=own)

    # Near-copies are missed or covered together, so they are no further proof of a rate.
    counted = _first_copies(originals, targets)
    cells = {}
    if isinstance(head, KernelHead):  # Any other has no kernel to say what is near.
        withheld = [doubt.position for doubt in doubts if not teachers[doubt.position]]
        cells = find_cells(head, features, class_numbers(targets), kept, withheld)
    learned = Learned(
        classes=classes,
        strategy=strategy,
        head=head,
        kept=kept,
        cells=cells,
        barred=steering.forbid,
        folds=len(folds),
        predicted=fitted.held_out,
        gp=_scores_of_full_gp(kernel, features, targets, folds, trusted, scale, pins.noun),
        held_out=_conformal_scores(fitted.held_out, head, features, folds, counted),
        extent=None if classes else Extent.of(features),
        tuned=fitted.tuned,
        suspects=_suspects(doubts, embedded, classes, kernel, steering.forbid, teachers),
    )
    if classes:
        _warn_of_weak_classes(learned, features, pins.noun)
    else:
        warn_of_opposite_prior(kernel, features, targets)
        _warn_of_weak_values(learned, pins.noun)
    return learned


def _classes_of(embedded: Embedded, encoder: ModelEncoder) -> list[str]:
    """Return the names of the classes in the order of the head's scores, or none for numbers."""
    if target_of(embedded.examples) is VALUES:
        return []
    names = sorted(labels_of(embedded.examples))
    labels = as_targets(embedded.examples, names)
    return in_order_of_prior(names, labels, encoder.kernel, embedded.features, encoder.family)


def _number_at(score: float, scale: ValueScale) -> float:
    return float(scale.bounded(scale.numbers_of(torch.tensor(score, dtype=torch.float64))))


def _numbered_among_kept(head: Head, noun: str) -> tuple[Head, list[int]]:
    """Return a head whose vectors are numbered among the kept examples, and where those are."""
    if isinstance(head, KernelHead):
        if (head.index < 0).all():
            aim = "tell the classes apart" if head.ways else "predict the numbers"
            raise SdktError(
                f"no {noun} helps to {aim}, so none was kept; check the labels, lower the price, "
                "or try another encoder"
            )
        positions = head.index[head.index >= 0].unique()
        numbers = torch.searchsorted(positions, head.index).masked_fill(head.index < 0, -1)
        return replace(head, index=numbers, kept=None, warm_start=None), positions.tolist()
    kept = [] if head.kept is None else head.kept[0].any(1).nonzero()[:, 0].tolist()
    return replace(head, kept=None), kept


def _conformal_scores(
    predicted: AnyOutOfFold | None,
    head: Head,
    features: Tensor,
    folds: Sequence[Tensor],
    counted: Tensor,
) -> HeldOutScores | HeldOutErrors | None:
    """Score the held-out predictions of the `counted` examples under the head's calibration."""
    if predicted is None:
        return None
    counted = in_fold_order(counted, folds)
    if not isinstance(predicted, OutOfFoldValues):
        return HeldOutScores.of(predicted.only(counted), head.calibration)
    novelty = torch.cat([Extent.of(features[~fold]).novelty(features[fold]) for fold in folds])
    errors = predicted.errors(head.calibration)
    return HeldOutErrors(errors=errors[counted], novelty=novelty[counted])


def _scores_of_full_gp(
    kernel: Kernel,
    features: Tensor,
    targets: Tensor,
    folds: Sequence[Tensor],
    trusted: Trusted,
    scale: ValueScale | None,
    noun: str,
) -> Scores | ValueScores | None:
    if len(targets) > MAX_EXAMPLES_FOR_THE_GP:
        notice(
            f"The full GP is left out of the comparison above {MAX_EXAMPLES_FOR_THE_GP} {noun}s."
        )
        return None
    if not folds:
        return None
    fit_gp = partial(fit_full_gp, kernel)
    return out_of_fold(fit_gp, features, targets, folds, trusted.by_fold, scale).scores()


def _first_copies(originals: Sequence[int], targets: Tensor) -> Tensor:
    """Return a mask that takes one of each set of copies with the same label."""
    copies = positions_by_key(zip(originals, targets.flatten().tolist(), strict=True))
    mask = torch.zeros(len(targets), dtype=torch.bool)
    mask[[positions[0] for positions in copies]] = True
    return mask


def _suspects(
    doubts: Sequence[Suspicion],
    embedded: Embedded,
    classes: Sequence[str],
    kernel: Kernel,
    hidden: Tensor,
    teachers: Tensor,
) -> list[Suspect]:
    """Set each doubted example beside its lookalikes, of which none is among the `hidden`."""
    examples = embedded.examples
    labels = class_numbers(as_targets(examples, classes))
    nearest = partial(find_lookalikes, kernel, embedded.features, labels, hidden=hidden)
    return [
        Suspect(
            example=examples[doubt.position],
            suggested=classes[doubt.suggested] if classes else doubt.suggested,
            probability=doubt.probability,
            withheld=not teachers[doubt.position],
            lookalikes=[
                examples[n] for n in nearest(doubt.position, doubt.suggested if classes else 0)
            ],
        )
        for doubt in doubts
    ]


def _warn_of_weak_classes(learned: Learned, features: Tensor, noun: str) -> None:
    classes, scores = learned.classes, learned.sparse
    recall = dict(zip(classes, scores.recall, strict=True)) if scores else {}
    predicted = learned.head.predict(features[None]).labels[0]
    answers = {classes[label] for label in predicted.unique().tolist()}
    if untested := [name for name in classes if recall.get(name) is None]:
        warn(
            f"{class_names(untested)} could not be cross-validated; a class needs two {noun}s, in "
            "different groups"
        )
    if missed := [name for name in classes if recall.get(name) == 0]:
        warn(
            f"no held-out {noun} of {class_names(missed)} was recognised; add {noun}s, or check "
            "their labels"
        )
    if silent := [name for name in classes if name not in answers]:
        warn(
            f"the model never answers {class_names(silent)}, even on the labelled {noun}s; raise "
            "max_vectors"
        )


def _warn_of_weak_values(learned: Learned, noun: str) -> None:
    scores = learned.sparse
    withheld = [each.example.name for each in learned.suspects if each.withheld]
    if scores is None:
        warn(f"the model could not be cross-validated; that needs {noun}s of different groups")
    elif withheld:
        warn(
            f"the fit leaves out the number of {some(withheld)}, which lies far from all others, "
            "but the scores still count it; mend or remove it, or pin it with --keep"
        )
    elif scores.r2 <= 0:
        warn(
            f"held-out {noun}s are predicted no better than by the mean number; add {noun}s, "
            "or check the numbers"
        )
