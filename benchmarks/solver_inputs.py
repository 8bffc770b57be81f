"""The episodes that the solver is timed on: cosine kernels with labels of -1 and +1."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn.functional import normalize, one_hot

NOISE = 0.1
SHAPES = [("omniglot", 5, 15), ("miniimagenet", 2, 50), ("miniimagenet", 2, 125)]


@dataclass(frozen=True)
class Workload:
    """Episodes of one shape, drawn from a pool of unit-length features."""

    source: str
    ways: int
    shots: int
    features: Tensor
    labels: Tensor

    def __str__(self) -> str:
        return f"{self.source} {self.ways}x{self.shots}"

    def episodes(self, count: int) -> tuple[Tensor, Tensor]:
        """Features (count, n, d) and targets (count, n, heads). Episode i is always the same."""
        generator = torch.Generator().manual_seed(0)

        def draw(pool: Tensor, size: int) -> Tensor:
            return pool[torch.randperm(len(pool), generator=generator)[:size]]

        classes, sizes = self.labels.unique(return_counts=True)
        classes = classes[sizes >= self.shots]
        if len(classes) < self.ways:
            raise SystemExit(f"{self} needs {self.ways} classes of at least {self.shots} items")
        items = [
            draw((self.labels == label).nonzero()[:, 0], self.shots)
            for _ in range(count)
            for label in draw(classes, self.ways)
        ]
        features = self.features[torch.cat(items).view(count, -1)]
        return features, one_versus_rest(self.ways, self.shots).repeat(count, 1, 1)

    def kernels(self, count: int) -> tuple[Tensor, Tensor]:
        """The same episodes as float64 design matrices (count, n, n), with their targets."""
        features, targets = self.episodes(count)
        return torch.stack([task.double() @ task.double().T for task in features]), targets


def one_versus_rest(ways: int, shots: int) -> Tensor:
    """(1, n, heads); two classes share one head."""
    targets = 2.0 * one_hot(torch.arange(ways).repeat_interleave(shots)).double() - 1
    return targets[None, :, :1] if ways == 2 else targets[None]


def workloads(folder: Path | None) -> Iterator[Workload]:
    """The paper's shapes on the features in ``folder``, and then on centred digit pixels."""
    for source, ways, shots in SHAPES:
        if folder is not None and (path := folder / f"{source}.safetensors").exists():
            stored = load_file(path)
            features = normalize(stored["features"].float())
            yield Workload(source, ways, shots, features, stored["labels"])
    pixels, labels = map(torch.as_tensor, load_digits(return_X_y=True))
    for _, ways, shots in SHAPES:
        yield Workload("digits", ways, shots, normalize(pixels - pixels.mean(0)).float(), labels)


def overlapping_classes(tasks: int, ways: int, shots: int, width: int) -> tuple[Tensor, Tensor]:
    """Gaussian features for sizes that no data set here has, built in place to spare memory."""
    generator = torch.Generator().manual_seed(0)
    centres = 0.15 * torch.randn(tasks, ways, 1, width, generator=generator)
    features = torch.randn(tasks, ways, shots, width, generator=generator).add_(centres)
    features.mul_(torch.arange(1, width + 1) ** -0.25)
    features.div_(features.norm(dim=3, keepdim=True))
    return features.flatten(1, 2), one_versus_rest(ways, shots).expand(tasks, -1, -1)
