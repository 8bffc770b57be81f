"""The labelled sets that heads are compared on, as features."""

import csv
import lzma
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from domains import DOMAINS, ENCODER, IMAGE_SIZE, MOST_SHOTS, features_of
from gpytorch.kernels import Kernel
from torch import Tensor
from torch.nn.functional import normalize

from heads.small_tables import tables
from sdkt_plugin import ClassSplit, Protocol
from sdkt_plugin.engine.assembly import build_backbone
from sdkt_plugin.kernels import Cosine

_DRAWS = 10
_TABLE_ROWS = 200
_SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# A domain, how many of its classes become one label, and the images of each.
_MERGED = (
    ("rsscn7", 2, 40),
    ("sign-digits", 2, 40),
    ("trashnet", 2, 40),
    ("trashnet", 3, 40),
    ("cub20", 4, 25),
    ("miniimagenet", 4, 25),
)


@dataclass(frozen=True)
class Draw:
    """One support set and its queries, without a task axis.

    Attributes:
        kinds, query_kinds: the hidden classes, where several are merged into one label.
    """

    kernel: Kernel
    x: Tensor
    y: Tensor
    query_x: Tensor
    query_y: Tensor
    kinds: Tensor | None = None
    query_kinds: Tensor | None = None


@dataclass(frozen=True)
class Problem:
    """One column of a table. Its features are computed only if it must be measured."""

    name: str
    draws: Callable[[], Sequence[Draw]]


def _episodes(split: ClassSplit, protocol: Protocol, count: int, kernel: Kernel) -> list[Draw]:
    drawn = (split.episodes(protocol, 0, [number]) for number in range(count))
    return [Draw(kernel, e.support_x[0], e.support_y[0], e.query_x[0], e.query_y[0]) for e in drawn]


@cache
def _domain(name: str, folder: Path) -> ClassSplit:
    return features_of(name, folder, build_backbone(ENCODER, image_size=IMAGE_SIZE))


def _all_classes(name: str, folder: Path, shots: int) -> list[Draw]:
    split = _domain(name, folder)
    queries = min(80, int(split.class_sizes.min()) - shots)
    return _episodes(split, Protocol(len(split.class_names), shots, queries), _DRAWS, Cosine(0))


def images(folder: Path) -> Iterator[Problem]:
    """Yield all classes of each domain at once, at three sizes."""
    for shots in (5, 20, 50):
        for name in DOMAINS:
            used = min(shots, MOST_SHOTS.get(name, shots))
            yield Problem(f"{name}, {shots}", partial(_all_classes, name, folder, used))


def merged(folder: Path) -> Iterator[Problem]:
    """Yield the same with several classes under one label. An episode's order of them is random."""

    def draws(name: str, size: int, shots: int) -> list[Draw]:
        found = []
        for draw in _all_classes(name, folder, shots):
            labels = (int(draw.y.max()) + 1) // size
            hidden = replace(draw, kinds=draw.y, query_kinds=draw.query_y)
            found.append(replace(hidden, y=draw.y % labels, query_y=draw.query_y % labels))
        return found

    for name, size, shots in _MERGED:
        yield Problem(f"{name}, {size}", partial(draws, name, size, shots))


@cache
def _sentences(path: Path) -> tuple[Tensor, Tensor]:
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(_SENTENCE_ENCODER)
    network = AutoModel.from_pretrained(_SENTENCE_ENCODER).eval()
    with lzma.open(path, "rt", encoding="utf-8", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: len(row["text"]))
    means = []
    for first in range(0, len(rows), 64):
        texts = [row["text"] for row in rows[first : first + 64]]
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        means.append((network(**tokens)[0] * tokens["attention_mask"][..., None]).sum(1))
    labels = np.unique([row["label"] for row in rows], return_inverse=True)[1]
    return normalize(torch.cat(means)), torch.from_numpy(labels)


def text(data: Path) -> Iterator[Problem]:
    """Yield the published training files of two sets of intents, each with its test file."""

    def draws(folder: Path, shots: int) -> list[Draw]:
        support = _sentences(folder / f"train_{shots}.csv.xz")
        return [Draw(Cosine(0), *support, *_sentences(folder / "test.csv.xz"))]

    for name in ("banking77", "clinc150"):
        for shots in (5, 10):
            yield Problem(f"{name}, {shots}", partial(draws, data / "text" / name, shots))


def small_tables(data: Path) -> Iterator[Problem]:
    """Yield tables of 200 training rows, or of two thirds of a smaller one."""

    def draws(make: Callable[[np.random.RandomState], tuple[np.ndarray, np.ndarray]]) -> list[Draw]:
        found = []
        for random in map(np.random.RandomState, range(100, 100 + _DRAWS)):
            x, y = map(torch.from_numpy, make(random))
            order, size = random.permutation(len(y)), min(_TABLE_ROWS, 2 * len(y) // 3)
            train, test = order[:size], order[size:][:1000]
            found.append(Draw(Cosine(0), x[train], y[train].long(), x[test], y[test].long()))
        return found

    for name, make in tables(data).items():
        yield Problem(name, partial(draws, make))
