"""In which columns two rows agree and differ, as a model's metric weighs them."""

import math
from collections.abc import Mapping, Sequence

import torch

from sdkt_plugin.api.display import Display, Pair

_COLUMNS_SHOWN = 3
_LEAST_SHARE_SHOWN = 0.05
_AGREE_WITHIN = 0.5
"""Two cells agree if their features are this close: for a number, half a deviation."""

_Row = Mapping[str, Sequence[float]]
_Amounts = Mapping[str, float]


def compare_rows(pair: Pair, query: _Row, evidence: _Row) -> Display:
    """Name the columns that count most among those in which two rows agree, and differ.

    A column's gap is the squared distance, under the model's metric, by which the query moves if it
    takes the evidence's cell. Its weight is the same if that cell is made average, so that to
    share an unusual cell counts for more than to share a common one.

    Args:
        pair: the two rows, with the model's encoder and metric.
        query, evidence: the features of each column that has any, by heading.
    """
    gaps, weights = _gaps_and_weights(pair, query, evidence)
    agreeing = {h for h in query if math.dist(query[h], evidence[h]) <= _AGREE_WITHIN}
    differing = query.keys() - agreeing

    def both_cells(heading: str) -> str:
        theirs = pair.evidence.cells[heading] or "missing"
        ours = pair.query.cells[heading] or "missing"
        return theirs if theirs == ours else f"{theirs}, query {ours}"

    cells = {}
    for heading in _greatest(weights, agreeing, max(weights.values())):
        cells[heading] = f"agrees: {both_cells(heading)}"
    total = sum(gaps.values())
    for heading in _greatest(gaps, differing, total):
        cells[heading] = f"differs: {both_cells(heading)} ({gaps[heading] / total:.0%} of the gap)"
    return Display(cells=cells)


def _gaps_and_weights(pair: Pair, query: _Row, evidence: _Row) -> tuple[_Amounts, _Amounts]:
    """Return by heading how far the query moves with the evidence's cell, and with a blank one."""
    ours, theirs = (
        torch.tensor([feature for own in row.values() for feature in own])
        for row in (query, evidence)
    )
    columns = torch.tensor([number for number, own in enumerate(query.values()) for _ in own])
    changed = columns == torch.arange(len(query))[:, None]
    variants = [ours[None], theirs.where(changed, ours), ours.masked_fill(changed, 0)]
    features = pair.embed(torch.cat(variants))
    moved = pair.distances(features[:1], features[1:]).clamp_min(0).view(2, -1)
    gaps, weights = (dict(zip(query, each, strict=True)) for each in moved.tolist())
    return gaps, weights


def _greatest(amounts: _Amounts, among: set[str], whole: float) -> list[str]:
    """Return the few headings `among` some whose amounts are greatest, and no trifle of `whole`."""
    notable = [h for h in amounts if h in among and amounts[h] > _LEAST_SHARE_SHOWN * whole]
    return sorted(notable, key=lambda heading: -amounts[heading])[:_COLUMNS_SHOWN]
