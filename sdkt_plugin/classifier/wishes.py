"""Which labelled images must be evidence, and which must not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.base.errors import SdktError, some
from sdkt_plugin.classifier.embedding import Embedded
from sdkt_plugin.classifier.image_classifier import ImageClassifier, Provenance
from sdkt_plugin.data.own.entry import LabelledImage
from sdkt_plugin.fitting.heads import Steering
from sdkt_plugin.strategies.adapted.strategies import VECTORS_A_CLASS

# Of a feature vector's length: what another batch or device may change of it.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Wishes:
    """The files that a user has pinned and barred."""

    keep: frozenset[Path]
    forbid: frozenset[Path]

    @classmethod
    def of(
        cls, images: Sequence[LabelledImage], keep: Sequence[Path], forbid: Sequence[Path]
    ) -> Self:
        wishes = cls(_among(images, keep, "--keep"), _among(images, forbid, "--forbid"))
        if both := sorted(wishes.keep & wishes.forbid):
            raise SdktError(f"both --keep and --forbid name {some(both)}; take it out of one")
        free = {image.label for image in images if image.path not in wishes.forbid}
        if barred := sorted({image.label for image in images} - free):
            raise SdktError(f"--forbid bars every image of {some(barred)}; leave each class one")
        return wishes

    def digests(
        self, embedded: Embedded, earlier: ImageClassifier | None
    ) -> tuple[frozenset[bytes], frozenset[bytes]]:
        """Of the pinned and the barred files, with an earlier model's that are not overruled."""
        pinned, barred = (
            frozenset(embedded.files[n] for n, i in enumerate(embedded.images) if i.path in paths)
            for paths in (self.keep, self.forbid)
        )
        known = earlier.provenance if earlier else Provenance()
        return pinned | (known.pinned - barred), barred | (known.barred - pinned)

    def steering(
        self,
        embedded: Embedded,
        pictures: Sequence[int],
        strategy: Strategy,
        suspects: Sequence[int],
        earlier: ImageClassifier | None,
    ) -> Steering:
        """Suspects are barred unless pinned. An earlier model's images stay if there is room."""
        images, (pinned, barred) = embedded.images, self.digests(embedded, earlier)
        keep = torch.tensor([image.path in self.keep for image in images])
        copied = {pictures[n] for n, file in enumerate(embedded.files) if file in barred}
        unwanted = {n for n in range(len(images)) if pictures[n] in copied}.union(suspects)
        unwanted = {n for n in unwanted if embedded.files[n] not in pinned}
        # Copies and earlier bars must not leave a class without evidence.
        free = {image.label for n, image in enumerate(images) if n not in unwanted}
        forbid = torch.tensor([image.path in self.forbid for image in images])
        forbid[[n for n in unwanted if images[n].label in free]] = True
        steerable = strategy.steered(keep, forbid) is not None
        budget = getattr(strategy.settings, "max_vectors", None)
        if self.keep and not steerable:
            raise SdktError(
                f"{type(strategy).__name__} cannot be told which images to keep; leave out --keep, "
                "or use rvm-adapted, rvm-shared or rvm"
            )
        if budget and int(keep.sum()) > budget:
            raise SdktError(
                f"--keep pins {int(keep.sum())} images, past max_vectors={budget}; pin fewer, "
                "or raise that"
            )
        if earlier and steerable:
            _keep_earlier(
                keep, [n for n in _positions(earlier, embedded) if not forbid[n]], images, budget
            )
        return Steering(keep, forbid & ~keep)

    def require_met(self, kept: Sequence[LabelledImage]) -> None:
        paths = {image.path for image in kept}
        if unmet := sorted((self.keep - paths) | (self.forbid & paths)):
            raise SdktError(
                f"--keep or --forbid cannot be met for {some(unmet)}, which is unreadable or adds "
                "nothing to another kept image; leave it out"
            )


def _among(images: Sequence[LabelledImage], paths: Sequence[Path], flag: str) -> frozenset[Path]:
    real = {image.path: image.path.resolve() for image in images} if paths else {}
    found: set[Path] = set()
    for path in paths:
        own = {each for each in real if real[each].is_relative_to(path.resolve())}
        if not own:
            raise SdktError(f"{flag} {path} is none of the labelled images; check the path")
        found |= own
    return frozenset(found)


def _positions(earlier: ImageClassifier, embedded: Embedded) -> list[int]:
    """Its kept images that still have their label. Features know them, wherever they lie now."""
    if not isinstance(head := earlier.head, KernelHead):
        return []
    found = []
    for number, vector in zip(head.index[0].tolist(), head.vectors[0], strict=True):
        near = (embedded.features - vector).norm(dim=1) <= _ROUNDING * vector.norm()
        same = [
            n
            for n in near.nonzero()[:, 0].tolist()
            if embedded.images[n].label == earlier.kept[number].label
        ]
        found += same[:1]
    return found


def _keep_earlier(
    keep: torch.Tensor, positions: list[int], images: Sequence[LabelledImage], budget: int | None
) -> None:
    """Class by class in turn, leaving one place for each class that has none."""
    counts = Counter(images[n].label for n in keep.nonzero()[:, 0].tolist())
    classes, waiting = {image.label for image in images}, [n for n in positions if not keep[n]]
    own = Counter(images[n].label for n in positions)
    while waiting:
        waiting.remove(position := min(waiting, key=lambda n: counts[images[n].label]))
        label = images[position].label
        room = counts[label] < max(VECTORS_A_CLASS, own[label])
        if budget:
            room = counts.total() + len(classes - {label, *counts}) < budget
        if room:
            keep[position] = True
            counts[label] += 1
