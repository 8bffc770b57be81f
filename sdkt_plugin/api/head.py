"""The interface of a head, which is the predictor that adapting to a support set returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.base.errors import SdktError

_QUERIES_EXPLAINED_AT_ONCE = 256


@dataclass(frozen=True)
class Prediction:
    """A head's scores and uncertainty for a batch of queries.

    Attributes:
        scores: `(tasks, queries, classes)`, highest for the predicted class. In regression they are
            the predicted means, `(tasks, queries, outputs)`.
        variance: the predictive variance of each score, noise included; None if the head has none.
        novelty: `(tasks, queries)`, higher for a query that is unlike every class; or None.
        calibration: how the scores become `probabilities`. `Head.predict` fills it in.
        logits: of the scores' shape, and ranking the classes as they do; or None. They are
            calibrated in place of the scores, which suits a head whose scores are bounded.
    """

    scores: Tensor
    variance: Tensor | None = None
    novelty: Tensor | None = None
    calibration: Calibration = field(default_factory=Calibration)
    logits: Tensor | None = None

    @property
    def uncalibrated(self) -> Tensor:
        """What `calibration` turns into probabilities: the `logits`, or else the scores."""
        return self.scores if self.logits is None else self.logits

    @property
    def log_probabilities(self) -> Tensor:
        """The logarithms of the `probabilities`, `(tasks, queries, classes)`."""
        return self.calibration.log_probabilities(self.uncalibrated, self.variance)

    @property
    def probabilities(self) -> Tensor:
        """The calibrated probability of each class, `(tasks, queries, classes)`."""
        return self.log_probabilities.exp()

    @property
    def labels(self) -> Tensor:
        """The class with the highest score, `(tasks, queries)`."""
        return self.scores.argmax(-1)

    def widened(self, classes: Tensor, ways: int) -> Self:
        """Return this prediction among more classes, of which the added ones are impossible.

        Args:
            classes: `(own classes,)`, the new position of each class that it has.
            ways: the number of classes of the result.
        """
        variance = self.variance
        if variance is not None:  # Calibration pools it over the classes, and the pool must stay.
            variance = spread(variance, classes, ways, variance.mean(-1, keepdim=True))
        scores = spread(self.scores, classes, ways, -torch.inf)
        logits = None if self.logits is None else spread(self.logits, classes, ways, -torch.inf)
        return replace(self, scores=scores, variance=variance, logits=logits)

    @classmethod
    def join(cls, parts: Sequence["Prediction"], axis: int = 0) -> Self:
        """Concatenate predictions. The result has the default calibration.

        Args:
            parts: the predictions. One with fewer classes than another is `widened`.
            axis: 0 to join their tasks, or 1 to join their queries.
        """
        widths = [part.scores.shape[-1] for part in parts]
        if len(set(widths)) > 1:
            parts = [p.widened(torch.arange(p.scores.shape[-1]), max(widths)) for p in parts]

        def joined(name: str) -> Any:
            values = [getattr(part, name) for part in parts]
            return None if values[0] is None else torch.cat(values, axis)

        return cls(
            scores=joined("scores"),
            variance=joined("variance"),
            novelty=joined("novelty"),
            logits=joined("logits"),
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy with `change` applied to each tensor, to move it or pick some queries."""
        tensors: Any = {k: change(v) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **tensors)


@dataclass(frozen=True)
class Explanation:
    """A prediction's scores, split into one contribution for each support vector.

    The parts add up exactly: `scores = intercept + contributions.sum(2)`.

    Attributes:
        index: `(tasks, vectors)`, each vector's position in the support set; -1 is padding.
        contributions: `(tasks, queries, vectors, classes)`. A vector contributes its weight times
            how much more similar it is to the query than to the average support item. In an
            adapted head it contributes its share of the vote.
        intercept: `(tasks, 1, classes)`, the score where all of those are 0. Unless the metric is
            adapted, that is the mean score over the support set. If the head has a prior mean, each
            query's own is added, and the shape is `(tasks, queries, classes)`.
    """

    index: Tensor
    contributions: Tensor
    intercept: Tensor

    @property
    def scores(self) -> Tensor:
        """The sum of the intercept and all contributions, `(tasks, queries, classes)`."""
        return self.intercept + self.contributions.sum(2)


@dataclass(frozen=True)
class TopExplanation:
    """One score of each query, split into its few largest contributions and the rest.

    The parts add up exactly: `scores = intercept + contributions.sum(2) + rest`.

    Attributes:
        columns: `(tasks, queries)`, the class or output whose score is explained.
        places: `(tasks, queries, count)`, the vectors of those contributions, by their places on
            the vector axis of the head and of its `Explanation`.
        index: `(tasks, queries, count)`, the same vectors' positions in the support set. It is -1
            where a task has fewer vectors than that, and the contribution is then 0.
        contributions: `(tasks, queries, count)`, in falling order of their absolute values.
        intercept: `(tasks, queries)`, as in an `Explanation`.
        rest: `(tasks, queries)`, the sum of all other contributions.
    """

    columns: Tensor
    places: Tensor
    index: Tensor
    contributions: Tensor
    intercept: Tensor
    rest: Tensor

    @property
    def scores(self) -> Tensor:
        """The explained score of each query, `(tasks, queries)`."""
        return self.intercept + self.contributions.sum(2) + self.rest


@dataclass(frozen=True, kw_only=True, eq=False)
class Head(ABC):
    """A predictor that has been fitted to the support sets of a batch of tasks, and is now frozen.

    To write one, subclass it as a frozen dataclass whose fields hold what was fitted, and define
    `score`. Callers use `predict`, which adds the encoding and the calibration.

    Attributes:
        kept: a mask `(tasks, support items, heads)` of the items that a prediction reads; None for
            a head that keeps no items. The last axis has one entry for each output, or just one.
        backend: the name of the solver's back end that fitted it, if one did.
        warm_start: what its strategy needs to go on from it; see `Strategy.starting_from`.
        encoder: turns queries into features. `Method.adapt` sets it, and it reads the method's
            current weights: adapt again after more training.
        calibration: how its scores become probabilities.
    """

    kept: Tensor | None = None
    backend: str | None = None
    warm_start: Any = field(default=None, repr=False)
    encoder: Callable[[Tensor], Tensor] | None = None
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def stored_values(self) -> Tensor:
        """How many numbers it stores for each task in order to predict, `(tasks,)` or a scalar.

        By default it counts every floating-point tensor among its fields, and takes the first axis
        of each for the tasks.
        """
        fields = {name: value for name, value in vars(self).items() if name != "warm_start"}
        return torch.tensor(float(_values_per_task(fields)))

    @abstractmethod
    def score(self, features: Tensor) -> Prediction:
        """Score queries that are already encoded, each independently of the others.

        Args:
            features: `(tasks, queries, d)`.
        """

    @torch.no_grad()
    def predict(self, query: Tensor) -> Prediction:
        """Predict for some queries, with calibrated probabilities and without gradients.

        Args:
            query: `(tasks, queries, ...)`, of the kind that the head was fitted on: inputs if it
                came from `Method.adapt`, and features if it came from `Strategy.fit`.
        """
        return replace(self.score(self._encode(query)), calibration=self.calibration)

    def explain(self, query: Tensor) -> Explanation:
        """Split the scores of `query`, as `predict` takes it, among the support vectors.

        Raises:
            SdktError: unless it is a `KernelHead`.
        """
        raise SdktError(
            f"a {type(self).__name__} has no support vectors to explain with; "
            "test the method under a kernel strategy, such as --strategy rvm-shared"
        )

    @torch.no_grad()
    def explain_top(
        self, query: Tensor, count: int, columns: Tensor | int | None = None
    ) -> TopExplanation:
        """Find the support vectors that contribute most to one score of each query.

        `explain` holds a number for every query, vector and class. This holds `count` for a query.

        Args:
            query: as `predict` takes it.
            count: how many contributions to keep for each query, or all if there are fewer.
            columns: the class or output whose score is explained: one number, or one for each
                query, `(tasks, queries)`. By default it is the predicted class, or the first
                output.

        Raises:
            SdktError: where `explain` does.
        """
        if count < 0:
            raise SdktError(f"{count} contributions cannot be kept; ask for 0 or more")
        features = self._encode(query)
        on_features = replace(self, encoder=None)
        parts = []
        for start in range(0, max(features.shape[1], 1), _QUERIES_EXPLAINED_AT_ONCE):
            rows = slice(start, start + _QUERIES_EXPLAINED_AT_ONCE)
            if columns is None:
                chosen = on_features._usual_columns(features[:, rows])
            else:
                chosen = torch.as_tensor(columns).to(features.device, torch.long)
                chosen = chosen.expand(features.shape[:2])[:, rows]
            explanation = on_features._explain_columns(features[:, rows], chosen)
            parts.append(vars(_largest_of(explanation, chosen, count)))
        joined = {name: torch.cat([part[name] for part in parts], dim=1) for name in parts[0]}
        return TopExplanation(**joined)

    def _usual_columns(self, features: Tensor) -> Tensor:
        """Return the score `(tasks, queries)` that is explained unless another is asked for."""
        return self.score(features).labels

    def _explain_columns(self, features: Tensor, columns: Tensor) -> Explanation:
        """Explain one score of each query. The result's last axis has only that one."""
        whole = self.explain(features)
        intercept = at_columns(whole.intercept, columns)
        return Explanation(
            index=whole.index,
            contributions=whole.contributions.take_along_dim(columns[..., None, None], dim=3),
            intercept=intercept,
        )

    def _encode(self, query: Tensor) -> Tensor:
        return require_finite(self.encoder(query) if self.encoder else query, "query features")


def at_columns(values: Tensor, columns: Tensor) -> Tensor:
    """Pick from `(tasks, queries or 1, classes)` each query's own, as `(tasks, queries, 1)`."""
    width = values.shape[2]
    if ((columns < 0) | (columns >= width)).any():
        raise SdktError(f"the scores have the columns 0 to {width - 1}; ask for one of those")
    return values.expand(-1, columns.shape[1], -1).gather(2, columns[..., None])


def _largest_of(explanation: Explanation, columns: Tensor, count: int) -> TopExplanation:
    """Keep the `count` largest contributions of an explanation of one score for each query."""
    contributions = explanation.contributions[..., 0]
    index = explanation.index[:, None].expand_as(contributions)
    sizes = contributions.abs().masked_fill(index < 0, -1)
    places = sizes.topk(min(count, sizes.shape[2])).indices
    return TopExplanation(
        columns=columns,
        places=places,
        index=index.gather(2, places),
        contributions=contributions.gather(2, places),
        intercept=explanation.intercept[..., 0],
        rest=contributions.scatter(2, places, 0).sum(2),
    )


def _values_per_task(held: Any) -> int:
    """Count one task's floating-point numbers in a tensor, or in any nesting of tensors."""
    if isinstance(held, Tensor):
        return held.shape[1:].numel() if held.is_floating_point() else 0
    if is_dataclass(held):
        held = vars(held)
    if isinstance(held, Mapping):
        held = list(held.values())
    return sum(map(_values_per_task, held)) if isinstance(held, list | tuple) else 0


def spread(values: Tensor, classes: Tensor, ways: int, fill: Tensor | float) -> Tensor:
    """Lay out `values` `(..., own classes)` at the positions `classes` of `(..., ways)`.

    The other positions get `fill`.
    """
    wide = values.new_zeros(*values.shape[:-1], ways) + fill
    return wide.index_copy_(-1, classes.to(values.device), values[..., : len(classes)])


def require_finite(tensor: Tensor, what: str) -> Tensor:
    """Return `tensor` unchanged if it holds no NaN and no infinity.

    Args:
        tensor: of any shape.
        what: a plural noun for the message, such as "support features".

    Raises:
        SdktError: if any value is not finite.
    """
    # Any such value shows in the extremes, which are far quicker to find than a mask of all values.
    has_extremes = tensor.is_floating_point() and tensor.numel() > 0
    checked = torch.stack(tensor.detach().aminmax()) if has_extremes else tensor
    if not checked.isfinite().all():
        raise SdktError(
            f"the {what} are not finite (NaN or infinity); check the inputs, and that training "
            "did not diverge"
        )
    return tensor
