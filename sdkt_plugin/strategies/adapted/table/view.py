"""The space in which a table is solved: its columns and their ramps, weighed by relevance."""

from dataclasses import dataclass, replace

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.shortlist import shortlist
from sdkt_plugin.api.support import Support
from sdkt_plugin.strategies.adapted.table.relevance import SAMPLE_SIZE, fit_relevance
from sdkt_plugin.strategies.adapted.view import View

_KNOTS = 6
# A column of fewer different values is a flag or a category, and has nothing to bend.
_FEWEST_VALUES_FOR_RAMPS = 4
# With more columns of numbers than this, ramps would cost more time than they are worth.
_MOST_COLUMNS_WITH_RAMPS = 160
# Beside its ramps, a column itself starts at this weight, so that it counts about as without them.
_WEIGHT_BESIDE_RAMPS = 0.6
# How far the logarithms of the columns' scales are expected to differ. A class tells less than a
# number does, and so is more easily overfitted. For numbers this is the spread in a full sample,
# and it shrinks with the root of the rows.
_SPREAD_FOR_CLASSES = 0.5
_SPREAD_FOR_VALUES = 1.0


@dataclass(frozen=True, eq=False)
class TableView(View):
    """A view of one table, whose points have a coordinate for each feature and for each ramp.

    A ramp rises from 0 to 1 between two neighbouring knots of a column (Gorishniy et al., 2022). A
    weighted sum of ramps can follow a threshold or a saturation, as a tree does. `origin` and
    `scales` cover the ramps too. Nothing is cut off, since a table's features are tamed already.

    Attributes:
        ramp_columns: `(ramps,)`, the feature that each ramp reads.
        ramp_starts, ramp_widths: `(ramps,)`, where it starts to rise, and over what length.
    """

    ramp_columns: Tensor
    ramp_starts: Tensor
    ramp_widths: Tensor

    @property
    def stored_values(self) -> int:
        """How many numbers it holds."""
        return 2 * self.scales.numel() + 3 * len(self.ramp_columns) + 1

    def points(self, kernel: Kernel | None, features: Tensor) -> Tensor:
        return (self.with_ramps(features) - self.origin) * self.scales

    def with_ramps(self, features: Tensor) -> Tensor:
        """Return the `features` `(1, items, d)` and their ramps, `(1, items, d + ramps)`."""
        features = features.double()
        if not len(self.ramp_columns):
            return features
        heights = (features[..., self.ramp_columns] - self.ramp_starts) / self.ramp_widths
        return torch.cat([features, heights.clamp(0, 1)], dim=2)


def fit_table_view(support: Support, weights: Tensor) -> tuple[TableView, float]:
    """Weigh the columns of one table by their relevance to its targets.

    Only classes get ramps. For numbers they gain nothing, and lose the trend beyond the last knot.

    Args:
        support: one task, with classes or with standardised numbers.
        weights: `(1, n)`, how much each row counts.

    Returns:
        The view, whose points have the variance 1 and whose `sharpness` is the factor on their
        squared distances and products, and the `linear_share` of `fit_relevance`.
    """
    positions = shortlist(support.features, support.targets, support.ways, SAMPLE_SIZE, weights)[0]
    positions = positions[weights[0, positions] > 0]
    features = support.features[0, positions].double()
    # Rounding in float32 depends on the order of the rows, which must not decide anything.
    order = (features @ torch.arange(features.shape[1]).double().cos()).argsort(stable=True)
    positions, features = positions[order], features[order]

    view = _plain_view(features, with_ramps=support.ways is not None)
    shares = weights[0, positions] / weights[0, positions].sum()
    view = replace(view, origin=shares[None, None] @ view.with_ramps(features[None]))
    spread_for_values = _SPREAD_FOR_VALUES * (len(positions) / SAMPLE_SIZE) ** 0.5
    relevance = fit_relevance(
        columns=view.points(None, features[None])[0],
        targets=support.targets[0, positions],
        weights=weights[0, positions],
        spread=_SPREAD_FOR_CLASSES if support.ways else spread_for_values,
    )
    view = replace(view, scales=view.scales * relevance.scales)
    variance = (shares @ view.points(None, features[None])[0].square()).sum().clamp_min(1e-30)
    view = replace(view, scales=view.scales / variance.sqrt(), sharpness=variance.view(1, 1, 1))
    return view, relevance.linear_share


def _plain_view(features: Tensor, *, with_ramps: bool) -> TableView:
    """Return the view of some rows `(rows, d)` before their targets have had a say."""
    ordered = features.sort(0).values
    is_number = 1 + (ordered.diff(dim=0) > 0).sum(0) >= _FEWEST_VALUES_FOR_RAMPS
    bends = is_number & (with_ramps and int(is_number.sum()) <= _MOST_COLUMNS_WITH_RAMPS)
    # The knots are means and not quantiles, so that a private model holds no row's own cell.
    parts = ordered.tensor_split(min(_KNOTS, len(ordered)))
    knots = torch.stack([part.mean(0) for part in parts], dim=1)
    widths = knots.diff(dim=1)
    exists = bends[:, None] & (widths > 1e-6)
    scales = torch.cat([torch.where(bends, _WEIGHT_BESIDE_RAMPS, 1), torch.ones(int(exists.sum()))])
    return TableView(
        own=torch.zeros(1, 1, 1, dtype=torch.bool),
        origin=torch.zeros(1, 1, len(scales), dtype=torch.float64),
        reach=torch.full((1, 1, 1), torch.inf),
        scales=scales.double()[None, None],
        sharpness=torch.ones(1, 1, 1, dtype=torch.float64),
        ramp_columns=exists.nonzero()[:, 0],
        ramp_starts=knots[:, :-1][exists],
        ramp_widths=widths[exists],
    )
