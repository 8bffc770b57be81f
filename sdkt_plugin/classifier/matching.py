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
        means = [grid.mean((0, 1)) for grid in self.grids.values()]
        self.usual = torch.stack(means or [torch.zeros(1)]).mean(0)

    def embed(self, squares: Iterable[tuple[T, Tensor]]) -> Iterator[tuple[list[T], Tensor, Any]]:
        """`ImageEncoder.embed`, with a grid or None for each image."""
        network, waiting = self._encoder.network, iter(squares)
        while batch := list(islice(waiting, BATCH)):
            with recording(network.backbone) as calls:
                ((keys, features),) = self._encoder.embed(batch)
            grids = [grid for call in calls[:: 1 + network.mirrored] for grid in call]
            yield keys, features, grids if len(grids) == len(keys) else [None] * len(keys)

    def places(self, verdict: Verdict, grid: Tensor | None) -> tuple[Places, Places] | None:
        if grid is None or verdict.top is None or verdict.top not in self.grids:
            return None
        own, theirs = match(grid, self.grids[verdict.top], self.usual)
        return as_places(own), as_places(theirs)
