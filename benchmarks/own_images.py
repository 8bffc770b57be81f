"""`sdkt fit` on miniImageNet classes: its accuracy beside the full GP's.

    python benchmarks/own_images.py

It needs `sdkt data prepare miniimagenet`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from sdkt_plugin import ClassSplit, Protocol
from sdkt_plugin.backbones.names import PATCHES
from sdkt_plugin.data.published.miniimagenet import MiniImageNet
from sdkt_plugin.engine.assembly import build_backbone
from sdkt_plugin.engine.splits import Splits
from sdkt_plugin.fitting.folds import make_folds, out_of_fold
from sdkt_plugin.fitting.full_gp import fit_full_gp
from sdkt_plugin.fitting.heads import DEFAULT_STRATEGY, fit_balanced, strategy_for
from sdkt_plugin.kernels import Cosine
from sdkt_plugin.modalities.image.modality import DEFAULT_ENCODER
from sdkt_plugin.records.metrics import classification, interval95

IMAGES_A_CLASS = 200
WAYS, LABELLED = 5, 100


class FirstImages(MiniImageNet):
    """The first images of each class, so that the draws share their embeddings."""

    def load(self, split: str) -> ClassSplit:
        whole = super().load(split)
        first = torch.from_numpy(np.concatenate([each[:IMAGES_A_CLASS] for each in whole.members]))
        return ClassSplit(split, whole.items[first], whole.labels[first], whole.class_names)


def accuracy(options: argparse.Namespace) -> None:
    """Fit as `sdkt fit` does to each draw of classes, and test on their other images."""
    images = FirstImages(options.data_root, MiniImageNet.native_size)
    splits = Splits(images, build_backbone(options.backbone, framing="whole"))
    with splits.inputs(options.split) as fed:
        split = ClassSplit(
            fed.name, fed.inputs(torch.arange(len(fed.labels))), fed.labels, fed.class_names
        )
    protocol = Protocol(WAYS, LABELLED, IMAGES_A_CLASS - LABELLED)
    rows = [one_draw(split, protocol, number, options.rare) for number in range(options.draws)]
    print(f"{options.backbone}, {options.draws} draws of {options.split} classes")
    for name in rows[0]:
        values = torch.tensor([row[name] for row in rows])
        print(f"{name:46}{values.mean():7.2f} ± {interval95(values):.2f}")


def one_draw(split: ClassSplit, protocol: Protocol, number: int, rare: int) -> dict[str, float]:
    episode, kernel = split.episodes(protocol, 0, [number]), Cosine(0)
    features, labels = episode.support_x[0], episode.support_y[0]
    used = (labels > 0) | ((labels == 0).cumsum(0) <= rare)
    features, labels = features[used], labels[used]
    strategy = strategy_for(DEFAULT_STRATEGY, WAYS, {})

    def fit(features: torch.Tensor, labels: torch.Tensor):
        return fit_balanced(strategy, kernel, features, labels)

    def right(head) -> torch.Tensor:
        return 100.0 * (head.predict(episode.query_x).labels == episode.query_y)

    head, held_out = (
        fit(features, labels),
        out_of_fold(fit, features, labels, make_folds(features, labels)),
    )
    sparse, gp = right(head), right(fit_full_gp(kernel, features, labels))
    if rare < LABELLED:
        return {"recall of the rare class, %": float(sparse[episode.query_y == 0].mean())}
    inside = head.predict(episode.query_x)
    outside = head.predict(split.items[~torch.isin(split.labels, episode.support_class)][None])
    probabilities = held_out.calibration().log_probabilities(inside.uncalibrated, inside.variance)
    threshold = held_out.novelty_threshold()
    return {
        "held-out accuracy, %": float(sparse.mean()),
        "the full GP's, %": float(gp.mean()),
        "the difference": float((sparse - gp).mean()),
        "kept images": float(head.index.shape[1]),
        "cross-validated accuracy, %": 100 * held_out.scores().accuracy,
        "ECE, %": 100 * classification(probabilities, episode.query_y)["ece"],
        "flagged as unlike: of the five classes, %": 100
        * (inside.novelty > threshold).double().mean().item(),
        "flagged as unlike: of other classes, %": 100
        * (outside.novelty > threshold).double().mean().item(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-root", type=Path)
    parser.add_argument("--backbone", default=DEFAULT_ENCODER + PATCHES)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--draws", type=int, default=10, help="draws of classes")
    parser.add_argument("--rare", type=int, default=LABELLED, help="one class's images")
    accuracy(parser.parse_args())
