"""The interface of a method: a loss to meta-train on, and a way to adapt to a support set."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, final

import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn

from sdkt_plugin import registry
from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.dataset import Protocol
from sdkt_plugin.api.episode import Episode
from sdkt_plugin.api.head import Head, require_finite
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.settings import Configurable, field_names
from sdkt_plugin.kernels import Cosine

# Input values embedded at a time. A CPU is fastest while the activations stay in its cache.
_CPU_CHUNK, _GPU_CHUNK = 2**16, 2**24
_MIN_CHUNK_ITEMS = 16


@dataclass(frozen=True)
class Problem:
    """What a method may need to know of the tasks before it sees one.

    Attributes:
        ways: the classes of a test task; None in regression.
        base_classes: the classes of the whole training split, if that is known.
        outputs: the targets of an item in regression.
    """

    ways: int | None
    base_classes: int | None = None
    outputs: int = 1


class Method(Configurable, nn.Module, ABC):
    """A meta-learner. Register a subclass under `sdkt.methods`; the core trains and tests it.

    Attributes:
        defaults: keys of the run config or settings, by dataset name; `"*"` is for all datasets.
        presets: the same, by a name that `preset=NAME` selects.
        training_settings: the settings that cannot change once a run is trained.
        mixed_precision: whether the backbone runs in bfloat16.
    """

    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    training_settings: ClassVar[frozenset[str]] = frozenset()
    mixed_precision = False

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__()
        self._configure(settings)
        self.backbone = backbone
        self.problem = problem

    @abstractmethod
    def loss(self, episode: Episode) -> Tensor:
        """The scalar that meta-training lowers: a mean over the episode's tasks."""

    @abstractmethod
    def adapt(self, support_x: Tensor, support_y: Tensor) -> Head:
        """Fit a new head to each task, and change nothing in the method."""

    @property
    def transductive(self) -> bool:
        """Whether a query's prediction depends on the other queries."""
        return False

    def training_protocol(self, protocol: Protocol) -> Protocol:
        """The shape of training episodes, for a method that cannot use the configured one."""
        return protocol

    def embed(self, x: Tensor) -> Tensor:
        """Features `(tasks, items, d)` of inputs `(tasks, items, ...)`, with gradients."""
        if not self.mixed_precision:
            return self.backbone(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.backbone(x.flatten(0, 1)).unflatten(0, x.shape[:2]).float()

    def encode(self, x: Tensor) -> Tensor:
        """The same for prediction: in evaluation mode, without gradients, a chunk at a time."""
        if x.ndim not in (3, 2 + len(self.backbone.input_shape)):
            raise SdktError(
                f"inputs of shape {tuple(x.shape)} must start with (tasks, items); add a task axis "
                "with x[None] if there is one task"
            )
        items = x.flatten(0, 1)[None]
        values = _CPU_CHUNK if x.is_cpu else _GPU_CHUNK
        chunk = max(values // x.shape[2:].numel(), _MIN_CHUNK_ITEMS)
        with evaluating(self):
            features = torch.cat([self.embed(part) for part in items.split(chunk, dim=1)], dim=1)
        return features[0].unflatten(0, x.shape[:2])

    def parameter_groups(self, lr: float, kernel_lr: float) -> list[dict[str, Any]]:
        """Groups for an optimiser, with one step size for kernels and one for everything else."""
        kernels = (part for part in self.modules() if isinstance(part, Kernel))
        of_kernel = {parameter for kernel in kernels for parameter in kernel.parameters()}
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [p for p in trained if p not in of_kernel], "lr": lr},
            {"params": [p for p in trained if p in of_kernel], "lr": kernel_lr},
        ]

    def under(self, strategy: Strategy) -> "FeatureMethod":
        """This method's encoder with another strategy; without a kernel of its own, `cosine`."""
        return _Transplant(self, strategy)


class FeatureMethod(Method):
    """A method that adapts on fixed features, so that testing embeds each image only once.

    Tests call `fit` on those features directly, so `adapt` is not for overriding.
    """

    @abstractmethod
    def fit(self, features: Tensor, targets: Tensor) -> Head:
        """Fit a head that takes features to a support set's features."""

    @final
    def adapt(self, support_x: Tensor, support_y: Tensor) -> Head:
        features = require_finite(self.encode(support_x), "support features")
        with evaluating(self):
            return replace(self.fit(features, support_y), encoder=self.encode)


class KernelMethod(FeatureMethod):
    """A deep kernel and a strategy.

    Its `Settings` extend those of its `Strategy` with `kernel`, the name of a registered kernel.
    It has that strategy's search space and tuning grid, unless it declares its own.
    """

    Strategy: ClassVar[type[Strategy]]
    training_settings = frozenset({"kernel"})

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "Strategy" in vars(cls):
            for name in {"search_space", "tuning_grid"} - vars(cls).keys():
                setattr(cls, name, getattr(cls.Strategy, name))

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone, problem, **settings)
        self.kernel: Kernel = registry.kernels.load(self.settings.kernel)(backbone.out_features)

    @property
    def strategy(self) -> Any:
        names = field_names(self.Strategy.Settings)
        return self.Strategy(**{name: getattr(self.settings, name) for name in names})

    def fit(self, features: Tensor, targets: Tensor) -> Head:
        return self.strategy.fit(self.kernel, features, targets)


class _Transplant(FeatureMethod):
    """A trained method's encoder under another strategy, whose settings become its own."""

    def __init__(self, trained: Method, strategy: Strategy) -> None:
        super().__init__(trained.backbone, trained.problem)
        self.trained, self._strategy = trained, strategy
        self.Settings, self.settings = strategy.Settings, strategy.settings
        self.tuning_grid = strategy.tuning_grid  # type: ignore[misc]
        own = getattr(trained, "kernel", None)
        device = next(trained.parameters()).device
        self.kernel = own if isinstance(own, Kernel) else Cosine(0).to(device)

    def embed(self, x: Tensor) -> Tensor:
        return self.trained.embed(x)

    def loss(self, episode: Episode) -> Tensor:
        return self.trained.loss(episode)

    def fit(self, features: Tensor, targets: Tensor) -> Head:
        strategy = self._strategy.with_settings(**vars(self.settings))
        return strategy.fit(self.kernel, features, targets)
