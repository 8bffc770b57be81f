"""Which items to label next: unsure ones, of as many kinds as possible (Zhdanov, 2019)."""

import torch
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn.functional import normalize

_CANDIDATES_A_CHOICE = 4


def choose_to_label(features: Tensor, probabilities: Tensor, count: int) -> list[int]:
    """Positions in `features` `(items, d)`, the least sure first, and no two of equal features."""
    first, second = probabilities.topk(2).values.T
    order = (first - second).argsort(stable=True)
    _, kinds = features.unique(dim=0, return_inverse=True)
    distinct = {
        kind: item
        for item, kind in zip(order.flip(0).tolist(), kinds[order].flip(0).tolist(), strict=True)
    }
    unsure = order[torch.isin(order, torch.tensor([*distinct.values()]))]
    unsure = unsure[: _CANDIDATES_A_CHOICE * count]
    if len(unsure) <= count:
        return unsure.tolist()
    points = normalize((features - features.mean(0))[unsure].double(), dim=1).numpy()
    clusters = KMeans(count, n_init=3, random_state=0).fit(points)
    apart = torch.from_numpy(clusters.transform(points))
    elsewhere = torch.from_numpy(clusters.labels_)[:, None] != torch.arange(count)
    return unsure[apart.masked_fill(elsewhere, torch.inf).argmin(0).unique()].tolist()
