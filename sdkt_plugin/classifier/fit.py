"""From a labelled folder or CSV file to a classifier, and the figures that say how good it is."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sdkt_plugin.base.errors import SdktError, SdktWarning
from sdkt_plugin.base.progress import notice, track
from sdkt_plugin.base.settings import NonNegativeInt, PositiveInt, validate
from sdkt_plugin.classifier.encoder import DEFAULT_ENCODER, ImageEncoder
from sdkt_plugin.classifier.image_classifier import ImageClassifier
from sdkt_plugin.data.images import read_image
from sdkt_plugin.data.own.labelled import LabelledImage, decode_labelled, read_labelled
from sdkt_plugin.explain.thumbnails import thumbnail
from sdkt_plugin.explain.verdicts import Item
from sdkt_plugin.fitting.folds import Scores, out_of_fold
from sdkt_plugin.fitting.heads import fit_calibrated, fit_full_gp
from sdkt_plugin.strategies.relevance import SharedRVM

# The full GP is only a yardstick, and its cost grows with the cube of the images.
MAX_IMAGES_FOR_THE_GP = 4000


@dataclass(frozen=True)
class _Settings(SharedRVM.Settings):
    image_size: PositiveInt | None = None
    seed: NonNegativeInt = 0


@dataclass(frozen=True)
class Fitted:
    """A classifier, and how it came about.

    Attributes:
        images: the images that it was fitted on, and `kept` those of them that it reads.
        sparse, gp: cross-validated scores of this kind of head and of the full GP, on the same
            folds; None where they could not be measured.
    """

    classifier: ImageClassifier
    images: Sequence[LabelledImage]
    kept: Sequence[LabelledImage]
    folds: int
    sparse: Scores | None
    gp: Scores | None

    def summary(self) -> dict[str, Any]:
        """Plain data, as `sdkt fit --json` prints it."""
        classes, sizes = self.classifier.classes, Counter(image.label for image in self.images)

        def named(scores: Scores | None) -> dict[str, Any] | None:
            if scores is None:
                return None
            return asdict(scores) | {"recall": dict(zip(classes, scores.recall, strict=True))}

        return {
            "encoder": self.classifier.encoder.name,
            "classes": {name: sizes[name] for name in classes},
            "folds": self.folds,
            "sparse": named(self.sparse),
            "gp": named(self.gp),
            "temperature": self.classifier.head.calibration.temperature,
            "kept": [{"path": str(image.path), "label": image.label} for image in self.kept],
        }


def fit_images(
    source: Path | str,
    encoder: str | Path = DEFAULT_ENCODER,
    *,
    thumbnails: bool = True,
    skip_unreadable: bool = False,
    device: str = "auto",
    settings: dict[str, Any] | None = None,
) -> Fitted:
    """Fit a classifier to one subfolder a class, or to a CSV of path, label and group.

    Args:
        encoder: `timm:NAME`, `hf:NAME` or the folder of a trained run.
        thumbnails: if false, the classifier holds neither pictures nor paths.
        settings: those of `rvm-shared`, `image_size` for a pretrained encoder, and the `seed` of
            the folds.
    """
    given = dict(settings or {})
    checked = validate(_Settings, given, "sdkt fit")
    of_strategy = {key: given[key] for key in given.keys() - {"image_size", "seed"}}
    listed = read_labelled(Path(source))
    network = ImageEncoder.open(encoder, checked.image_size, device)
    images, features = _embed(network, listed, skip_unreadable)
    classes = sorted({image.label for image in images})
    numbers = {name: number for number, name in enumerate(classes)}
    labels = torch.tensor([numbers[image.label] for image in images])

    groups = [image.group for image in images]
    head, folds, held_out = fit_calibrated(
        network.kernel, features, labels, groups, checked.seed, of_strategy
    )
    if (head.index < 0).any():
        raise SdktError(
            "no image helps to tell the classes apart, so none was kept; check the labels, lower "
            "the price, or try another encoder"
        )
    gp = None
    if len(images) > MAX_IMAGES_FOR_THE_GP:
        notice(f"The full GP is left out of the comparison above {MAX_IMAGES_FOR_THE_GP} images.")
    elif folds:
        gp = out_of_fold(partial(fit_full_gp, network.kernel), features, labels, folds).scores()

    kept = [images[i] for i in head.index[0].tolist()]
    classifier = ImageClassifier(
        network,
        replace(head, index=torch.arange(len(kept))[None]),
        classes,
        [_item(image, number, thumbnails) for number, image in enumerate(kept, 1)],
        held_out.novelty_threshold() if held_out else None,
    )
    sparse = held_out.scores() if held_out else None
    _warn_of_weak_classes(classes, sparse, head.predict(features[None]).labels[0])
    return Fitted(classifier, images, kept, len(folds), sparse, gp)


def _embed(
    encoder: ImageEncoder, listed: Sequence[LabelledImage], skip_unreadable: bool
) -> tuple[list[LabelledImage], Tensor]:
    """The images that could be read, and their features."""
    pictures = decode_labelled(listed, skip_unreadable=skip_unreadable)
    batches = list(encoder.embed(track(pictures, "Embedding", len(listed))))
    images = [image for batch, _ in batches for image in batch]
    if lost := {image.label for image in listed} - {image.label for image in images}:
        raise SdktError(
            f"no image of {_names(sorted(lost))} is readable; replace them, or remove the class"
        )
    return images, torch.cat([features for _, features in batches])


def _item(image: LabelledImage, number: int, thumbnails: bool) -> Item:
    if not thumbnails:
        return Item(f"kept image {number}", image.label)
    return Item(str(image.path), image.label, thumbnail(read_image(image.path)))


def _warn_of_weak_classes(classes: list[str], scores: Scores | None, predicted: Tensor) -> None:
    recall = dict(zip(classes, scores.recall if scores else [None] * len(classes), strict=True))
    answers = {classes[label] for label in predicted.unique().tolist()}
    for names, message in (
        (
            [name for name in classes if recall[name] is None],
            "{} could not be cross-validated; a class needs two images, in different groups",
        ),
        (
            [name for name in classes if recall[name] == 0],
            "no held-out image of {} was recognised; add images, or check their labels",
        ),
        (
            [name for name in classes if name not in answers],
            "the model never answers {}, even on the labelled images; raise max_vectors",
        ),
    ):
        if names:
            warnings.warn(message.format(_names(names)), SdktWarning, stacklevel=3)


def _names(classes: Sequence[str]) -> str:
    return f"the class{'es' if len(classes) > 1 else ''} {', '.join(map(repr, classes))}"
