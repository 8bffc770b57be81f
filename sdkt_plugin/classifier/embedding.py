"""The features of labelled images, each computed once for its content and its encoder."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sdkt_plugin.base.errors import warn
from sdkt_plugin.base.progress import track
from sdkt_plugin.base.storage import cache_dir
from sdkt_plugin.classifier.encoder import ImageEncoder
from sdkt_plugin.data.images import in_threads
from sdkt_plugin.data.own.copies import SKETCH_SIDE, Sighting, Sightings
from sdkt_plugin.data.own.entry import LabelledImage

_VERSION = 1
_TABLE = "CREATE TABLE IF NOT EXISTS images (file PRIMARY KEY, features, pixels, sketch, remarks)"

_Known = dict[Path, tuple[Any, list[str]]]


@dataclass(frozen=True)
class Embedded:
    """The images that could be read, with their `features` and the digests of their `files`.

    Attributes:
        computed: how many files were not in the cache.
    """

    seen: Sightings
    features: Tensor
    files: list[bytes]
    computed: int

    @property
    def images(self) -> list[LabelledImage]:
        return self.seen.images


def embed_labelled(
    encoder: ImageEncoder, listed: Sequence[LabelledImage], skip_unreadable: bool = False
) -> Embedded:
    paths = list(dict.fromkeys(image.path for image in listed))
    files, seen = dict(zip(paths, in_threads(file_digest, paths), strict=True)), Sightings()
    cache = _Cache(encoder.cache_key(), files)
    known = cache.read()
    features = {path: sighting.reduced for path, (sighting, _) in known.items()}
    found = seen.decode(
        listed, encoder.rendering, encoder.side, encoder.square, skip_unreadable, known
    )
    old = set(features)
    new = (((image.path, each), each.reduced) for image, each in found if image.path not in old)
    for batch, rows in encoder.embed(track(new, "Embedding", len(paths) - len(old))):
        features |= {path: row for (path, _), row in zip(batch, rows, strict=True)}
        cache.write({p: (s._replace(reduced=features[p]), known[p][1]) for p, s in batch})
    read = [image.path for image in seen.images]
    stacked = torch.stack([features[path] for path in read]) if read else torch.empty(0, 0)
    return Embedded(seen, stacked, [files[path] for path in read], len(features) - len(old))


def file_digest(path: Path) -> bytes:
    """Empty for a file that cannot be read, which decoding reports."""
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:16]
    return b""


class _Cache:
    """One SQLite file an encoder, so that fits may run at once and be cut short."""

    def __init__(self, key: str, files: Mapping[Path, bytes]) -> None:
        self.path = cache_dir() / "features" / f"images-{_VERSION}-{key[:32]}.sqlite"
        self._files, self._usable = files, True

    def read(self) -> _Known:
        known: _Known = {}
        with suppress(OSError, sqlite3.Error), self._opened() as store:
            for path, file in self._files.items():
                query = "SELECT features, pixels, sketch, remarks FROM images WHERE file = ?"
                for features, pixels, sketch, remarks in store.execute(query, [file]):
                    row = torch.frombuffer(bytearray(features), dtype=torch.float32)
                    small = np.frombuffer(sketch, np.uint8).reshape(SKETCH_SIDE, SKETCH_SIDE)
                    known[path] = Sighting(row, pixels, small), json.loads(remarks)
        return known

    def write(self, new: _Known) -> None:
        rows = [
            (
                self._files[path],
                s.reduced.float().numpy().tobytes(),
                s.digest,
                s.sketch.tobytes(),
                json.dumps(remarks),
            )
            for path, (s, remarks) in new.items()
            if self._files[path]
        ]
        try:
            if self._usable:
                with self._opened() as store:
                    store.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?)", rows)
        except (OSError, sqlite3.Error) as error:
            self._usable = False
            warn(f"features are not cached in {self.path} ({error}); delete it, or set SDKT_CACHE")

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=30)) as store, store:
            store.execute(_TABLE)
            yield store
