"""`RVMClassifier().fit`, calibration included, beside `LogisticRegression().fit` on unit features.

    python benchmarks/estimator_speed.py OMNIGLOT_EVALUATION

The argument is Omniglot's unpacked `images_evaluation`. miniImageNet must be prepared. The features
are those of `domains.py`.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from domains import ENCODER, IMAGE_SIZE
from own_images import FirstImages
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from solver_measures import print_table

from sdkt_plugin import Backbone
from sdkt_plugin.data.own.entry import LabelledImage
from sdkt_plugin.data.own.folder import FolderDataset
from sdkt_plugin.engine.assembly import build_backbone
from sdkt_plugin.engine.splits import Splits
from sdkt_plugin.estimators import RVMClassifier

QUERIES = 5


class Characters(FolderDataset):
    @property
    def images(self) -> dict:
        paths = sorted(self.root.glob("*/*/*.png"))
        return {"test": [LabelledImage(p, str(p.parent.relative_to(self.root))) for p in paths]}


def by_class(splits: Splits, name: str, each: int) -> np.ndarray:
    """The features of each class's first images, `(classes, each, d)`."""
    with splits.fed(name) as fed:
        return fed.inputs(torch.from_numpy(np.stack([m[:each] for m in fed.members]))).numpy()


def problems(backbone: Backbone, omniglot: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A name, and features `(classes, items, d)` to fit and to test on."""
    photographs = Splits(FirstImages(None, FirstImages.native_size), backbone)
    hundred = np.concatenate(
        [by_class(photographs, n, 50 + QUERIES) for n in ("train", "val", "test")]
    )
    yield "miniImageNet, 100 classes of 50", hundred[:, :50], hundred[:, 50:]
    known, new = np.split(by_class(photographs, "test", 200)[:10], [150], axis=1)
    for items in (1000, 10_000):
        random = np.random.RandomState(0)
        one, other = random.randint(known.shape[1], size=(2, items))
        share = random.rand(items, 1).astype(np.float32)
        mixed = share * known[:, one] + (1 - share) * known[:, other]
        yield f"10 classes of {items:,}, mixed from 150", mixed, new
    characters = Splits(
        Characters(omniglot, backbone.preprocessing.resized, framing=None), backbone
    )
    drawings = by_class(characters, "test", 20)
    yield f"Omniglot, {len(drawings)} characters of 15", drawings[:, :15], drawings[:, 15:]


def main(omniglot: Path) -> None:
    RVMClassifier().fit(np.eye(20), np.arange(20) % 2)  # Loads the compiled solver.
    rows = []
    for name, known, new in problems(build_backbone(ENCODER, image_size=IMAGE_SIZE), omniglot):
        mean = known.mean((0, 1))
        (x, y), (new_x, new_y) = (
            (
                normalize(np.vstack(part - mean).astype(float)),
                np.arange(len(part)).repeat(part.shape[1]),
            )
            for part in (known, new)
        )
        seconds, scores = [], []
        for estimator in (RVMClassifier(), LogisticRegression()):
            started = time.perf_counter()
            estimator.fit(x, y)
            seconds.append(time.perf_counter() - started)
            scores.append(f"{100 * estimator.score(new_x, new_y):.1f}")
        rows.append(
            [name, *(f"{s:.2f}" for s in seconds), f"{seconds[0] / seconds[1]:.1f}", *scores]
        )
    header = ["", "ours, s", "logistic, s", "ratio", "ours, %", "logistic, %"]
    print_table(f"{torch.get_num_threads()} threads", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("omniglot", type=Path)
    main(parser.parse_args().omniglot)
