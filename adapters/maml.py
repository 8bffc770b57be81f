"""Model-agnostic meta-learning (Finn et al., 2017)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy
from torch.utils._pytree import tree_map

from sdkt_adapters._linear_heads import EvidenceHead
from sdkt_adapters._task_norm import Statistics, task_norm
from sdkt_plugin import (
    Backbone,
    Episode,
    Head,
    Method,
    PositiveInt,
    PositiveOrAuto,
    Prediction,
    Problem,
    Protocol,
    SdktError,
    count_ways,
    evaluating,
    fit_own_classes,
    require_finite,
    standardise_targets,
    with_output_axis,
)

Weights = dict[str, Tensor]

_PHOTOGRAPHS = {"inner_lr": 0.1, "train_shots": 5, "train_queries": 10}


@dataclass(frozen=True)
class FineTunedHead(Head):
    network: Callable[[Tensor], Tensor]
    noise: Tensor | None
    tuned: tuple[Any, ...] = ()
    """What `network` holds of each task, so that `stored_values` counts it."""

    def score(self, features: Tensor) -> Prediction:
        scores = self.network(features)
        return Prediction(scores, None if self.noise is None else self.noise.expand_as(scores))


@dataclass(frozen=True)
class StandardisedHead(Head):
    """A network that was fine-tuned on standard targets, with a band in their own units.

    A network has no band of its own. This one is the squared error that a Bayesian linear model of
    the meta-learned features expects of it: that model's variance, plus their squared difference.
    """

    fitted: Head
    linear: Head
    origin: Tensor
    unit: Tensor

    def score(self, features: Tensor) -> Prediction:
        mean = self.fitted.score(features).scores * self.unit + self.origin
        expected = self.linear.predict(features)
        assert expected.variance is not None
        return Prediction(mean, expected.variance + (mean - expected.scores).square())


class MAML(Method):
    """Learn the weights from which a few gradient steps on the support set solve a task."""

    @dataclass(frozen=True)
    class Settings(Method.Settings):
        inner_steps: PositiveInt = 10
        inner_lr: PositiveOrAuto = 0.01
        """In regression the default is "auto": 0.01, on each task's standardised targets."""
        second_order: bool = False
        query_statistics: bool = False
        """Normalise the queries by their own batch statistics, which is transductive."""

    regression = True
    fixed_ways = True
    training_settings = frozenset({"second_order"})
    search_space: ClassVar[Mapping[str, Any]] = {"inner_lr": {"loguniform": [0.005, 0.5]}}
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        # Every inner step passes over the support set, so episodes are dear.
        "*": {"val_episodes": 20, "lr": 1e-3},
        **dict.fromkeys(("cpu", "few-shot"), _PHOTOGRAPHS | {"episodes": 20, "val_episodes": 2}),
        "gpu": _PHOTOGRAPHS | {"val_episodes": 20},
    }
    regression_defaults: ClassVar[Mapping[str, Any]] = {
        "inner_lr": "auto",
        "second_order": True,
        "lr": 3e-3,
        "tasks_per_step": 4,
    }
    exemptions: ClassVar[Mapping[str, str]] = {
        "label-order": "each label starts from its own meta-learned output weights"
    }

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone, problem, **settings)
        self.output = nn.Linear(backbone.out_features, problem.ways or problem.outputs)

    @property
    def transductive(self) -> bool:
        return self.settings.query_statistics

    def training_protocol(self, protocol: Protocol) -> Protocol:
        """Return the `protocol` with the test's number of classes, which the output layer fixes."""
        return replace(protocol, ways=self.problem.ways or 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.embed(x[None])[0])

    def loss(self, episode: Episode) -> Tensor:
        with torch.no_grad():
            self.embed(episode.support_x)  # Running statistics, for tests under other strategies.
        support_y, query_y = episode.support_y, episode.query_y
        if self.settings.inner_lr == "auto":
            # Over the whole task, since a small support set's deviation may be next to nothing.
            support_y, query_y = episode.split(standardise_targets(episode.y)[0].to(query_y))
        weights, statistics, _ = self._fine_tune(episode.support_x, support_y, episode.ways)
        scores = self._predict(weights, statistics, episode.ways, episode.query_x)
        return _task_loss(scores.flatten(0, 1), query_y.flatten(0, 1))

    def adapt(self, support_x: Tensor, support_y: Tensor) -> Head:
        if self.settings.inner_lr != "auto":
            return fit_own_classes(self._adapt_batch, support_x, support_y)
        targets = with_output_axis(support_y)
        standard, origin, unit = standardise_targets(targets)
        fitted = self._adapt_batch(support_x, standard.to(self.output.weight))
        linear = replace(EvidenceHead.fit(self.encode(support_x), targets), encoder=self.encode)
        return StandardisedHead(fitted=fitted, linear=linear, origin=origin, unit=unit)

    def _adapt_batch(self, support_x: Tensor, support_y: Tensor) -> Head:
        ways = count_ways(support_y)
        support_y = with_output_axis(support_y)
        with evaluating(self):
            weights, statistics, fitted = self._fine_tune(support_x, support_y, ways)
        require_finite(fitted, "outputs after the inner steps (is inner_lr too high?)")
        noise = None if ways else (fitted - support_y).square().mean(1, keepdim=True)

        def network(query: Tensor) -> Tensor:
            with evaluating(self):
                return self.with_mirror(partial(self._predict, weights, statistics, ways), query)

        return FineTunedHead(network, noise, (weights, statistics))

    def _fine_tune(self, x: Tensor, y: Tensor, ways: int | None) -> tuple[Any, Any, Tensor]:
        """Take the inner steps, and return each task's weights, batch statistics and outputs."""
        if ways and ways > self.output.out_features:
            raise SdktError(
                f"this maml has {self.output.out_features} outputs, too few for {ways} ways; "
                "train it with that many ways, or test it under a strategy"
            )

        step = (
            self.Settings.inner_lr if self.settings.inner_lr == "auto" else self.settings.inner_lr
        )

        def one_task(y: Tensor, x: Tensor) -> tuple[Weights, Statistics, Tensor]:
            weights: Weights = {n: p for n, p in self.named_parameters() if p.requires_grad}
            slope = grad(lambda weights: _task_loss(self._run(weights, ways, x), y))
            for _ in range(self.settings.inner_steps):
                with torch.set_grad_enabled(self.settings.second_order and self.training):
                    slopes = slope(weights)
                weights = {n: w - step * slopes[n] for n, w in weights.items()}
            statistics: Statistics = {}
            return weights, statistics, self._run(weights, ways, x, statistics)

        return _each_task(one_task, y, x)

    def _predict(self, weights: Any, statistics: Any, ways: int | None, query: Tensor) -> Tensor:
        def one_task(weights: Weights, statistics: Statistics, x: Tensor) -> Tensor:
            return self._run(weights, ways, x, None if self.transductive else statistics)

        return _each_task(one_task, weights, statistics, query)

    def _run(
        self, weights: Weights, ways: int | None, x: Tensor, statistics: Statistics | None = None
    ) -> Tensor:
        with task_norm(self, statistics):
            return functional_call(self, weights, (x,))[:, :ways]


def _each_task(function: Callable[..., Any], *batched: Any) -> Any:
    """Map over the task axis of tensors and dicts of tensors, the inputs being last."""
    inputs = batched[-1]
    if not (inputs.is_cpu and inputs.ndim == 5):
        return vmap(function, randomness="different")(*batched)
    # On a CPU, vmap's grouped convolutions take twice as long as a loop.
    tasks = [tree_map(itemgetter(task), batched) for task in range(len(inputs))]
    return tree_map(lambda *parts: torch.stack(parts), *(function(*task) for task in tasks))


def _task_loss(scores: Tensor, y: Tensor) -> Tensor:
    return (scores - y).square().mean() if y.is_floating_point() else cross_entropy(scores, y)
