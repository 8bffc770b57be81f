"""Where a query and a kept image match. The kept ones are known by their thumbnails."""

from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import islice
from typing import Any, TypeVar

import torch
from PIL import Image
from torch import Tensor

from sdkt_plugin.classifier.encoder import BATCH, ImageEncoder
from sdkt_plugin.explain.places import as_places, match, recording
from sdkt_plugin.explain.verdicts import Item, Places, Verdict

T = TypeVar("T")

# More, as a GP keeps, would take as long as a fit.
_MOST_KEPT = 500
_MOST_OTHERS = 20


class Matcher:
    """`grids` has those of the kept images that have a picture, if the backbone makes any."""

    def __init__(self, encoder: ImageEncoder, kept: Sequence[Item]) -> None:
        self._encoder = encoder
        squares = (
            (item, encoder.square_of_thumbnail(Image.open(BytesIO(item.thumbnail))))
            for item in kept
            if item.thumbnail and len(kept) <= _MOST_KEPT
        )
        self.grids = {
            item: grid
            for items, _, grids in self.embed(squares)
            for item, grid in zip(items, grids, strict=True)
            if grid is not None
        }

    def embed(self, squares: Iterable[tuple[T, Tensor]]) -> Iterator[tuple[list[T], Tensor, Any]]:
        """`ImageEncoder.embed`, with a grid or None for each image."""
        network, waiting = self._encoder.network, iter(squares)
        while batch := list(islice(waiting, BATCH)):
            with recording(network.backbone) as calls:
                ((keys, features),) = self._encoder.embed(batch)
            grids = [grid for call in calls[:: 1 + network.mirrored] for grid in call]
            yield keys, features, grids if len(grids) == len(keys) else [None] * len(keys)

    def likeness(self, grid: Tensor, top: Item) -> tuple[Tensor, Tensor]:
        """See `match`."""
        others = [each for item, each in self.grids.items() if item.label != top.label]
        others = others[:: len(others) // _MOST_OTHERS + 1] or [torch.zeros_like(grid)]
        return match(grid, self.grids[top], torch.stack(others).flatten(0, 2))

    def places(self, verdict: Verdict, grid: Tensor | None) -> tuple[Places, Places] | None:
        if grid is None or verdict.top is None or verdict.top not in self.grids:
            return None
        own, theirs = self.likeness(grid, verdict.top)
        return as_places(own), as_places(theirs)
