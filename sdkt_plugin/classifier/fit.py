"""From a labelled folder or CSV file to a classifier, and the figures that say how good it is."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.api.head import Head
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.backbones.pretrained import PATCHES
from sdkt_plugin.base.errors import SdktError, SdktWarning, some, suggest
from sdkt_plugin.base.progress import notice, track
from sdkt_plugin.base.settings import (
    NonNegativeInt,
    PositiveInt,
    as_plain_data,
    field_names,
    validate,
)
from sdkt_plugin.classifier.encoder import DEFAULT_ENCODER, ImageEncoder
from sdkt_plugin.classifier.image_classifier import ImageClassifier
from sdkt_plugin.data.images import PixelOptions, choose_rendering, read_image
from sdkt_plugin.data.own.columns import TableOptions
from sdkt_plugin.data.own.copies import Sightings
from sdkt_plugin.data.own.entry import LabelledImage, labels_of
from sdkt_plugin.data.own.labelled import read_labelled
from sdkt_plugin.explain.verdicts import Item
from sdkt_plugin.fitting.folds import Scores, make_folds, out_of_fold
from sdkt_plugin.fitting.heads import DEFAULT_STRATEGY, fit_calibrated, fit_full_gp, strategy_for

# The full GP is only a yardstick, and its cost grows with the cube of the images.
MAX_IMAGES_FOR_THE_GP = 4000


@dataclass(frozen=True)
class _Settings(PixelOptions, TableOptions):
    framing: Literal["whole", "centre"] = "whole"
    image_size: PositiveInt | None = None
    seed: NonNegativeInt = 0
    strategy: str = DEFAULT_STRATEGY
    tune: bool = False
    patches: bool | None = None


@dataclass(frozen=True)
class Fitted:
    """A classifier, and how it came about.

    Attributes:
        images: the images that it was fitted on, and `kept` those of them that it reads.
        sparse, gp: cross-validated scores of this kind of head and of the full GP, on the same
            folds; None where they could not be measured.
        tuned: the settings that `tune` chose on those folds.
        copies: how many images repeat another, or nearly. Each shares its fold with that one.
    """

    classifier: ImageClassifier
    images: Sequence[LabelledImage]
    kept: Sequence[LabelledImage]
    folds: int
    sparse: Scores | None
    gp: Scores | None
    tuned: dict[str, Any] = field(default_factory=dict)
    copies: int = 0

    def summary(self) -> dict[str, Any]:
        """Plain data, as `sdkt fit --json` prints it."""
        classes, sizes = self.classifier.classes, Counter(image.label for image in self.images)

        def named(scores: Scores | None) -> dict[str, Any] | None:
            if scores is None:
                return None
            return asdict(scores) | {"recall": dict(zip(classes, scores.recall, strict=True))}

        return {
            "encoder": self.classifier.encoder.name,
            "strategy": self.classifier.strategy,
            "tuned": self.tuned,
            "stored_values": int(self.classifier.head.stored_values),
            "classes": {name: sizes[name] for name in classes},
            "folds": self.folds,
            "copies": self.copies,
            "groups": len({image.group for image in self.images} - {None}),
            "rendering": as_plain_data(self.classifier.encoder.rendering),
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
    """Fit a classifier to one subfolder a class, or to a table of paths and labels.

    Args:
        encoder: `timm:NAME`, `hf:NAME` or the folder of a trained run.
        thumbnails: if false, the classifier holds neither pictures nor paths.
        settings: the `strategy`, by default `rvm-adapted`, and its settings; `tune`, to choose the
            others on the folds; `image_size` for a pretrained encoder; `patches`, to join its mean
            patch token, as the default encoder does; the folds' `seed`; and how files are read:
            `framing`, `levels`, `bands`, and `label_column` and the other options of a table.
    """
    checked, of_strategy = _check(settings or {})
    listed = read_labelled(Path(source), checked)
    if encoder == DEFAULT_ENCODER if checked.patches is None else checked.patches:
        encoder = str(encoder).removesuffix(PATCHES) + PATCHES
    network = ImageEncoder.open(encoder, checked.image_size, device)
    paths, seen = (image.path for image in listed), Sightings()
    network.rendering = choose_rendering(paths, checked, whole=checked.framing == "whole")
    features = _embed(network, listed, seen, skip_unreadable)
    images, (groups, copies) = seen.images, seen.groups(features)
    classes = sorted({image.label for image in images})
    numbers = {name: number for number, name in enumerate(classes)}
    labels = torch.tensor([numbers[image.label] for image in images])

    strategy = strategy_for(checked.strategy, len(classes), of_strategy)
    grid = {k: v for k, v in strategy.tuning_grid.items() if checked.tune and k not in of_strategy}
    folds = make_folds(features, labels, groups, checked.seed)
    fitted = fit_calibrated(strategy, network.kernel, features, labels, folds, grid=grid)
    (head, positions), held_out = _apart_from_its_images(fitted.head), fitted.held_out
    gp = None
    if len(images) > MAX_IMAGES_FOR_THE_GP:
        notice(f"The full GP is left out of the comparison above {MAX_IMAGES_FOR_THE_GP} images.")
    elif folds:
        gp = out_of_fold(partial(fit_full_gp, network.kernel), features, labels, folds).scores()

    kept = [images[i] for i in positions]
    classifier = ImageClassifier(
        network,
        head,
        classes,
        [
            _item(image, number, network if thumbnails else None)
            for number, image in enumerate(kept, 1)
        ],
        held_out.novelty_threshold() if held_out else None,
        checked.strategy,
    )
    sparse = held_out.scores() if held_out else None
    _warn_of_weak_classes(classes, sparse, head.predict(features[None]).labels[0])
    return Fitted(classifier, images, kept, len(folds), sparse, gp, fitted.tuned, copies)


def _check(settings: dict[str, Any]) -> tuple[_Settings, dict[str, Any]]:
    """The fit's own settings, and the strategy's."""
    own = field_names(_Settings)
    checked = validate(_Settings, {k: v for k, v in settings.items() if k in own}, "sdkt fit")
    schema = registry.strategies.load(checked.strategy).Settings
    of_strategy = {key: value for key, value in settings.items() if key not in own}
    known = own + field_names(schema)
    for key in sorted(of_strategy.keys() - set(known)):
        raise SdktError(
            f"sdkt fit with {checked.strategy} has no setting {key!r}; {suggest(key, known)}"
        )
    validate(schema, of_strategy, "sdkt fit")
    return checked, of_strategy


def _apart_from_its_images(head: Head) -> tuple[Head, list[int]]:
    """The head with its vectors numbered among the kept images, and where those are among all."""
    if isinstance(head, KernelHead):
        if (head.index < 0).all():
            raise SdktError(
                "no image helps to tell the classes apart, so none was kept; check the labels, "
                "lower the price, or try another encoder"
            )
        positions = head.index[head.index >= 0].unique()
        numbers = torch.searchsorted(positions, head.index).masked_fill(head.index < 0, -1)
        return replace(head, index=numbers, kept=None, warm_start=None), positions.tolist()
    kept = [] if head.kept is None else head.kept[0].any(1).nonzero()[:, 0].tolist()
    return replace(head, kept=None), kept


def _embed(
    encoder: ImageEncoder, listed: Sequence[LabelledImage], seen: Sightings, skip_unreadable: bool
) -> Tensor:
    """The features of the images that could be read, which `seen` lists afterwards."""
    squares = seen.decode(listed, encoder.rendering, encoder.side, encoder.square, skip_unreadable)
    batches = [features for _, features in encoder.embed(track(squares, "Embedding", len(listed)))]
    if lost := labels_of(listed) - labels_of(seen.images):
        raise SdktError(
            f"no image of {_names(sorted(lost))} is readable; replace them, or remove the class"
        )
    return torch.cat(batches)


def _item(image: LabelledImage, number: int, encoder: ImageEncoder | None) -> Item:
    if encoder is None:
        return Item(f"kept image {number}", image.label)
    picture = read_image(image.path, rendering=encoder.rendering)
    return Item(str(image.path), image.label, encoder.thumbnail(picture))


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
    return f"the class{'es' if len(classes) > 1 else ''} {some(list(map(repr, classes)), 8)}"
