"""The interface of a method: a loss to meta-train on, and a way to adapt to a support set."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, final

from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.dataset import Protocol
from sdkt_plugin.api.encoder import Encoder
from sdkt_plugin.api.episode import Episode
from sdkt_plugin.api.head import Head, require_finite
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.api.targets import Target, target_of_ways
from sdkt_plugin.api.uneven import fit_own_classes, over_even_parts
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.settings import Configurable, field_names


@dataclass(frozen=True)
class Problem:
    """What a method may need to know of the tasks before it sees one.

    Attributes:
        ways: the classes of a test task; None in regression.
        base_classes: the classes of the whole training split, if that is known.
        outputs: the targets of an item in regression.
        of_tasks: whether the episodes are those of a `TaskSplit`. Its values come standardised,
            and `ways` is the most that any of its tasks has.
        class_names: if all those tasks have the same two classes, the names of label 0 and label 1.
    """

    ways: int | None
    base_classes: int | None = None
    outputs: int = 1
    of_tasks: bool = False
    class_names: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "class_names", tuple(self.class_names))  # JSON makes it a list.

    @property
    def target(self) -> Target:
        """What the tasks predict: `CLASSES` or `VALUES`."""
        return target_of_ways(self.ways)


class Method(Configurable, Encoder, ABC):
    """A meta-learner. Register a subclass under `sdkt.methods`; the core trains and tests it.

    Args:
        backbone: the network that `embed` and `encode` run.
        problem: what is known of the tasks, for sizing any layers of the method's own.
        settings: values for the fields of `Settings`, which are then in `self.settings`.

    Attributes:
        defaults: keys of the run config or settings, by the name of a dataset or of a dataset's
            preset; `"*"` is for all.
        task_defaults: the same for any family of tasks, under `classes` or `values`.
        presets: the same, by a name that `preset=NAME` selects.
        training_settings: the settings that cannot change once a run is trained.
        test_settings: those that a sweep or a bench varies on one training, beside the settings of
            `tuning_grid`. For any other it trains anew.
        fixed_ways: whether it can tell no more classes apart than `Problem.ways`.
    """

    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    training_settings: ClassVar[frozenset[str]] = frozenset()
    test_settings: ClassVar[frozenset[str]] = frozenset()
    fixed_ways: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "loss" in vars(cls):
            cls.loss = over_even_parts(cls.loss)  # type: ignore[method-assign]

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone)
        self._configure(settings)
        self.settings = self._for_targets(real=problem.target.regression).settings
        self.problem = problem

    @abstractmethod
    def loss(self, episode: Episode) -> Tensor:
        """Compute the scalar that meta-training lowers, as a mean over the tasks of an `episode`.

        An `uneven` episode reaches it a task at a time, so every task has every class.
        """

    @abstractmethod
    def adapt(self, support_x: Tensor, support_y: Tensor) -> Head:
        """Fit a new head to each task's support set, and change nothing in the method.

        Args:
            support_x: inputs `(tasks, items, ...)`.
            support_y: labels `(tasks, items)` from 0, or real targets `(tasks, items, outputs)`.

        Returns:
            A head whose `predict` takes query inputs `(tasks, queries, ...)`.
        """

    @property
    def transductive(self) -> bool:
        """Whether a query's prediction depends on the other queries."""
        return False

    def training_protocol(self, protocol: Protocol) -> Protocol:
        """Choose the size of training episodes. Override this if the config's does not suit.

        Args:
            protocol: the config's `train_ways`, `train_shots` and `train_queries`.

        Returns:
            The protocol to train with. With `queries=0`, an episode is a minibatch.
        """
        return protocol

    def parameter_groups(self, lr: float, kernel_lr: float) -> list[dict[str, Any]]:
        """Group the parameters for an optimiser: kernels at `kernel_lr`, and all else at `lr`."""
        kernels = (part for part in self.modules() if isinstance(part, Kernel))
        of_kernel = {parameter for kernel in kernels for parameter in kernel.parameters()}
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [p for p in trained if p not in of_kernel], "lr": lr},
            {"params": [p for p in trained if p in of_kernel], "lr": kernel_lr},
        ]

    def under(self, strategy: Strategy) -> "FeatureMethod":
        """Return this encoder under another `strategy`, on `cosine` if it has no kernel."""
        return _Transplant(self, strategy)

    def starting_from(self, warm_start: Any) -> Self:
        """Return a method that goes on from the `warm_start` of a head of the same support set."""
        return self


class FeatureMethod(Method):
    """A method that adapts on fixed features, so that testing embeds each item only once.

    Tests call `fit` on those features directly, so `adapt` is not for overriding.
    """

    @abstractmethod
    def fit(self, features: Tensor, targets: Tensor) -> Head:
        """Fit a new head to each task's support features.

        Args:
            features: `(tasks, items, d)`.
            targets: labels `(tasks, items)` from 0, or real targets `(tasks, items, outputs)`.

        Returns:
            A head whose `score` takes query features `(tasks, queries, d)`.
        """

    @property
    def encodes_apart(self) -> bool:
        """Whether an item's features are the same in every episode, and so can be kept."""
        return not self.transductive

    @final
    def adapt(self, support_x: Tensor, support_y: Tensor) -> Head:
        features = require_finite(self.encode(support_x), "support features")
        with evaluating(self):
            return replace(fit_own_classes(self.fit, features, support_y), encoder=self.encode)


class KernelMethod(FeatureMethod):
    """A method made of a deep kernel and a strategy, so that a subclass writes only `loss`.

    Its `Settings` extend those of its `Strategy` with `kernel`, the name of a registered kernel.
    Unless it declares its own, it has that strategy's search space and tuning grid, and that
    strategy's settings are its `test_settings`.
    """

    Strategy: ClassVar[type[Strategy]]
    training_settings = frozenset({"kernel"})

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "Strategy" in vars(cls):
            for name in {"search_space", "tuning_grid"} - vars(cls).keys():
                setattr(cls, name, getattr(cls.Strategy, name))
            if "test_settings" not in vars(cls):
                cls.test_settings = frozenset(field_names(cls.Strategy.Settings))

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone, problem, **settings)
        self.kernel: Kernel = registry.kernels.load(self.settings.kernel)(backbone.out_features)

    @property
    def strategy(self) -> Any:
        """Its `Strategy`, with this method's values of that one's settings."""
        names = field_names(self.Strategy.Settings)
        return self.Strategy(**{name: getattr(self.settings, name) for name in names})

    @property
    def transductive(self) -> bool:
        return self.strategy.transductive

    def fit(self, features: Tensor, targets: Tensor) -> Head:
        return self.strategy.fit(self.kernel, features, targets)


class _Transplant(FeatureMethod):
    """A trained method's encoder under another strategy, whose settings become its own."""

    def __init__(self, trained: Method, strategy: Strategy) -> None:
        super().__init__(trained.backbone, trained.problem)
        strategy = strategy._for_targets(real=trained.problem.target.regression)
        self.trained = trained
        self._strategy = strategy
        self.modality = trained.modality
        self.Settings = strategy.Settings
        self.settings = strategy.settings
        self.tuning_grid = strategy.tuning_grid  # type: ignore[misc]
        self.kernel = trained.feature_kernel()

    @property
    def transductive(self) -> bool:
        return self.trained.transductive or self._strategy.transductive

    @property
    def encodes_apart(self) -> bool:
        return not self.trained.transductive

    def starting_from(self, warm_start: Any) -> Self:
        warm = copy.copy(self)
        warm._strategy = self._strategy.starting_from(warm_start)
        return self if warm._strategy is self._strategy else warm

    def embed(self, x: Tensor) -> Tensor:
        return self.trained.embed(x)

    def loss(self, episode: Episode) -> Tensor:
        return self.trained.loss(episode)

    @property
    def strategy(self) -> Strategy:
        return self._strategy.with_settings(**vars(self.settings))

    def fit(self, features: Tensor, targets: Tensor) -> Head:
        return self.strategy.fit(self.kernel, features, targets)
