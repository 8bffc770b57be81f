"""What pretrained backbones share: their own preprocessing, and how much of them is trained."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from sdkt_plugin.api.backbone import ImageBackbone
from sdkt_plugin.backbones.preprocessing import Preprocessing
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.storage import tensor_fingerprint

Finetune = Literal["frozen", "projection", "full"]

_PROJECTED_FEATURES = 128
PATCHES = "+patches"


class PretrainedBackbone(ImageBackbone, ABC):
    """A network from a model hub or a folder, named `FAMILY:SOURCE`.

    It takes images of any size. `FAMILY:SOURCE+patches` joins the mean of a vision transformer's
    patch tokens to its own features.

    Attributes:
        description: all that is needed to build the network again, without weights and offline.
        whole: whether it sees all of an image, and not the part that it was trained to crop.
    """

    whole = False
    _skips_trunk = False

    def __init__(
        self,
        source: str,
        image_size: int | None = None,
        finetune: Finetune = "frozen",
        description: dict[str, Any] | None = None,
    ) -> None:
        self.patches, source = source.endswith(PATCHES), source.removesuffix(PATCHES)
        self._source, fresh = source, description is None
        try:
            if description is None:
                trunk, architecture, preprocessing = self.load(source, image_size)
                description = {"architecture": architecture, "preprocessing": vars(preprocessing)}
            else:
                trunk = self.rebuild(description["architecture"])
        except SdktError:
            raise
        except (NotImplementedError, LookupError, TypeError, AttributeError, ImportError) as error:
            raise self._unsupported(error) from error
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).strip().split("\n")[0]
            raise SdktError(
                f"cannot load the pretrained model {source!r} ({cause}); check its name and the "
                "network, or give the path of a folder that holds it"
            ) from error
        preprocessing = Preprocessing(**description["preprocessing"])
        super().__init__((3, preprocessing.size, preprocessing.size))
        self.description, self.preprocessing = description, preprocessing
        self.frozen = finetune != "full"
        self.trunk = trunk.eval().requires_grad_(not self.frozen)
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name))
            self.register_buffer(name, values[:, None, None], persistent=False)
        try:
            features = self._probe(self.trunk)
        except (AssertionError, RuntimeError, ValueError) as error:
            if isinstance(error, SdktError):
                raise
            raise SdktError(
                f"{source} does not take images of {preprocessing.size} px ({error}); choose "
                "another image_size, or another model"
            ) from error
        except (LookupError, TypeError, AttributeError) as error:
            raise self._unsupported(error) from error
        if fresh and not (features.ndim == 2 and _agree(features, self._probe(self.trunk))):
            raise self._unsupported("its features are not repeatable vectors")
        self.out_features = features.shape[1]
        self.projection: nn.Module = nn.Identity()
        if finetune == "projection":
            self.projection = nn.Linear(self.out_features, _PROJECTED_FEATURES, bias=False)
            self.out_features = _PROJECTED_FEATURES
            # An orthogonal start keeps the pretrained geometry as far as its rank allows.
            nn.init.orthogonal_(self.projection.weight)
        self.train()

    @staticmethod
    @abstractmethod
    def load(source: str, image_size: int | None) -> tuple[nn.Module, Any, Preprocessing]:
        """The network with its weights, its architecture as JSON, and its preprocessing.

        Raises:
            NotImplementedError: with the reason why a model is not supported.
        """

    @staticmethod
    @abstractmethod
    def rebuild(architecture: Any) -> nn.Module:
        """The network without its weights, and without any download."""

    def tokens(self, pixels: Tensor) -> tuple[Tensor, Tensor] | None:
        """The network's own features and its patch tokens `(items, patches, d)`, if it has any."""
        return None

    def trunk_features(self, images: Tensor) -> Tensor:
        """The pretrained network's own features, before any projection."""
        images = self.preprocessing.frame(self.arrange(images), self.whole)
        pixels = self.arrange((images - self.get_buffer("mean")) / self.get_buffer("std"))
        if not self.patches:
            return self.trunk(pixels)
        if (tokens := self.tokens(pixels)) is None:
            raise SdktError(f"this network has no patch tokens; leave {PATCHES} out of its name")
        return torch.cat([tokens[0], tokens[1].mean(1)], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.projection(inputs if self._skips_trunk else self.trunk_features(inputs))

    @contextmanager
    def taking(self, whole: bool, features: bool = False) -> Iterator[None]:
        """In this block, inputs are seen whole or not, and are images or their `trunk_features`."""
        before, (self.whole, self._skips_trunk) = (self.whole, self._skips_trunk), (whole, features)
        try:
            yield
        finally:
            self.whole, self._skips_trunk = before

    def side(self, whole: bool) -> int:
        """Of the squares that it need not resize."""
        return self.preprocessing.size if whole else self.preprocessing.resized

    def cache_key(self) -> list[Any]:
        """All that decides `trunk_features`, rounding included."""
        weight = next(self.trunk.parameters())
        precision = [str(weight.dtype), torch.get_float32_matmul_precision()]
        precision += [str(torch.backends.cudnn.allow_tf32)] * weight.is_cuda
        network = [tensor_fingerprint(self.trunk.state_dict()), self.description]
        return [*network, self.patches, self.whole, weight.device.type, precision]

    def require_rebuildable(self) -> None:
        """Raise unless what is stored, `description` and the weights, gives it back."""
        weights = self.trunk.state_dict()
        with torch.random.fork_rng(devices=[]), suppress(RuntimeError, TypeError, ValueError):
            copy = self.rebuild(json.loads(json.dumps(self.description["architecture"])))
            copy.load_state_dict(weights)
            if _agree(
                self._probe(self.trunk), self._probe(copy.to(self.get_buffer("mean").device))
            ):
                return
        raise self._unsupported("it would come back from a saved file as another network")

    def _probe(self, trunk: nn.Module) -> Tensor:
        """Some network's features of one fixed image."""
        image = torch.rand(1, *self.input_shape, generator=torch.Generator().manual_seed(0))
        own, self.trunk = self.trunk, trunk
        try:
            with evaluating(trunk):
                return self.trunk_features(image.to(self.get_buffer("mean").device))
        finally:
            self.trunk = own

    def _unsupported(self, reason: Exception | str) -> SdktError:
        plain = isinstance(reason, str | NotImplementedError)
        cause = str(reason) if plain else f"{type(reason).__name__}: {reason}"
        return SdktError(
            f"the pretrained model {self._source!r} is not supported "
            f"({' '.join(cause.split()):.200}); choose another, such as hf:facebook/dinov2-small"
        )

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.train(mode and not self.frozen)
        return self


def _agree(features: Tensor, others: Tensor) -> bool:
    """To within a GPU's rounding. NaN agrees with nothing."""
    return features.shape == others.shape and bool(
        (features - others).norm() <= 1e-3 * features.norm()
    )


def import_hub(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise SdktError(f"this backbone needs {error.name}; run: pip install {package}") from error
