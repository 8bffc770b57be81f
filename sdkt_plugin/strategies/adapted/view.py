"""Choosing the space in which a task is solved: its scales, and how far a kernel reaches in it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.shortlist import shortlist
from sdkt_plugin.api.support import Support
from sdkt_plugin.kernels import compared_points, squared_distances
from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.adapted.pilot import Pilot, rbf

# The items that suffice to compare views, at a cost that grows with their cube.
_SAMPLE_SIZE = 256
# The sharpnesses of the RBF kernels that are tried, on points of variance 1. The first is usual.
_SHARPNESSES = (0.5, 0.125, 2.0, 8.0)
# The held-out error must fall to this share before a task leaves the encoder's own view, or before
# its boundaries are taken to be curved. Smaller gains are mostly chance.
_CLEAR_GAIN = 0.85
_RELEVANCE_ROUNDS = 3
# A value is wild if it lies this many times the width of the middle 90% outside of those.
_WILD = 3


@dataclass(frozen=True, eq=False)
class View:
    """A map from features to points that have mean 0 and variance 1 over the support set.

    Attributes:
        own: `(tasks, 1, 1)`, true where it starts from the points that the encoder's kernel
            compares, and false where it starts from the features themselves.
        origin: `(tasks, 1, d)`, which is subtracted from those.
        reach: `(tasks, 1, d)`, at which each difference is cut off, so that one wild value does
            not set a column's scale.
        scales: `(tasks, 1, d)`, by which each column is then multiplied.
        sharpness: `(tasks, 1, 1)`, of the RBF kernel that predicts best from the points.
    """

    own: Tensor
    origin: Tensor
    reach: Tensor
    scales: Tensor
    sharpness: Tensor

    def points(self, kernel: Kernel, features: Tensor) -> Tensor:
        """Return the points `(tasks, items, d)` of some features, under the encoder's kernel."""
        return self.mapped(compared_points(kernel, features), features)

    def start(self, compared: Tensor, features: Tensor) -> Tensor:
        """Choose between the items as the encoder's kernel compares them, and their features."""
        if compared.shape[2] != features.shape[2]:
            return compared  # See `_Sample.simple_views`.
        return compared.where(self.own, features.double())

    def mapped(self, compared: Tensor, features: Tensor) -> Tensor:
        """Do what `points` does, with the arguments of `start`."""
        shifted = self.start(compared, features) - self.origin
        return shifted.clamp_(-self.reach, self.reach).mul_(self.scales)


class _ViewAndPilot(NamedTuple):
    view: View
    pilot: Pilot


@dataclass(frozen=True, eq=False)
class _Sample:
    """Some of the support items, on which a pilot judges each view."""

    kernel: Kernel
    features: Tensor
    targets: Tensor
    weights: Tensor
    ways: int | None
    noise: float | None
    held_out_share: Tensor | None

    @cached_property
    def compared(self) -> Tensor:
        """The items as the encoder's kernel compares them."""
        return compared_points(self.kernel, self.features)

    @cached_property
    def plain(self) -> Tensor:
        """The features in float64."""
        return self.features.double()

    def points(self, view: View) -> Tensor:
        return view.mapped(self.compared, self.plain)

    @property
    def narrow(self) -> bool:
        """Whether there are fewer columns than items."""
        return self.compared.shape[2] < self.compared.shape[1]

    def beats(self, rival: Pilot, current: Pilot, gain: Tensor | float) -> Tensor:
        """Return where the rival's error is below `gain` times the current's, `(tasks, 1, 1)`.

        With classes it must also make fewer mistakes. Where they lie far apart, the squared error
        can fall by any factor although nothing is gained.
        """
        better = rival.error < gain * current.error
        if self.ways is None:
            return better
        saved = current.mistakes(self.ways).double() - rival.mistakes(self.ways).double()
        return better & ((self.weights * saved).sum(1) > 1e-9)[:, None, None]

    def replacement(
        self, current: _ViewAndPilot, rivals: Sequence[_ViewAndPilot], gain: Tensor | float
    ) -> View:
        """Return the best of the rivals' views that `beats` the current's, or else that one."""
        last_resort = torch.full_like(current.pilot.error, 1e30)
        errors = [
            pilot.error.where(self.beats(pilot, current.pilot, gain), torch.inf)
            for _, pilot in rivals
        ]
        return best_view([each.view for each in (current, *rivals)], [last_resort, *errors])

    def pilot(self, view: View) -> Pilot:
        points = self.points(view).float()  # As a pilot works.
        return self.pilot_of(rbf(points, points, view.sharpness.float()))

    def pilot_of(self, matrix: Tensor) -> Pilot:
        return Pilot(matrix, self.targets, self.weights, self.noise, self.held_out_share)

    def view(self, own: bool, standardised: bool) -> View:
        start = self.compared if own else self.plain
        origin = self._mean(start)
        reach = torch.full_like(start[:, :1], torch.inf)
        # A real target may well follow a wild value, and an encoder's own points have none.
        if self.ways and not own:
            origin, reach = self._without_outliers
        deviations = self._mean((start - origin).abs().minimum(reach).square()).sqrt()
        # A constant column keeps a deviation of rounding error, which must not be blown up.
        varies = deviations > 1e-13 * origin.abs()
        scales = torch.where(varies, 1 / deviations if standardised else 1.0, 0)
        one = torch.ones_like(origin[..., :1])
        view = View(
            own=one.bool() & own,
            origin=origin,
            reach=reach,
            scales=one,
            sharpness=one * _SHARPNESSES[0],
        )
        return self.rescaled(view, scales)

    @cached_property
    def _without_outliers(self) -> tuple[Tensor, Tensor]:
        """Each feature's mean with its wild values cut off, and how far the rest reach."""
        values = self.plain
        outer = values.shape[1] // 20 + 1
        low, high = (values.topk(outer, 1, largest).values[:, -1:] for largest in (False, True))
        # A column that is nearly always the same, such as a rare flag, has no wild values.
        margin = (_WILD * (high - low)).where(high > low, torch.inf)
        origin = self._mean(values.clamp(low - margin, high + margin))
        return origin, (high - origin).maximum(origin - low) + margin

    def simple_views(self) -> list[View]:
        own = self.view(own=True, standardised=False)
        # A batch's views must be of one width, so a kernel that makes columns has only its own.
        if self.compared.shape[2] != self.features.shape[2]:
            return [own]
        return [own, *(self.view(own=False, standardised=each) for each in (False, True))]

    def rescaled(self, view: View, factors: Tensor) -> View:
        """Return the view with each column multiplied by its factor, at variance 1 again."""
        points = self.points(view) * factors
        variance = self._mean(points.square()).sum(2, keepdim=True)
        return replace(view, scales=view.scales * factors / variance.where(variance > 0, 1).sqrt())

    def _mean(self, values: Tensor) -> Tensor:
        return (self.weights / self.weights.sum(1, keepdim=True))[:, None] @ values


def choose_view(
    support: Support,
    weights: Tensor,
    noise: float | None = None,
    held_out_share: Tensor | None = None,
) -> tuple[View, Tensor]:
    """Choose each task's view by the leave-one-out error of a pilot.

    The encoder's own view competes with the plain features and with their standardised columns.
    The winner gets its best kernel. Last, its columns are weighed by their relevance, if that pays.

    Args:
        support: its targets may be classes or real numbers.
        weights: `(tasks, n)`, how much each item counts.
        noise, held_out_share: see `Pilot`.

    Returns:
        The view, and a mask `(tasks, 1, 1)` of the tasks in which the RBF kernel predicts clearly
        better than a linear one.
    """
    sample = _sample_of(support, weights, noise, held_out_share)
    views = sample.simple_views()
    first = _ViewAndPilot(views[0], sample.pilot(views[0]))
    rivals = [_ViewAndPilot(view, sample.pilot(view)) for view in views[1:]]
    # Wide features come from an encoder, whose own view has the benefit of the doubt. A narrow
    # table's columns may be in any units, so there fewer mistakes suffice, unless the error is
    # clearly higher.
    gain = 1 / _CLEAR_GAIN if sample.narrow and sample.ways else _CLEAR_GAIN
    view = sample.replacement(first, rivals, gain)
    view = _with_relevance(sample, _with_best_sharpness(sample, view))
    points = sample.points(view).float()
    # A linear kernel on many columns needs more noise than an RBF kernel to be a fair rival.
    products = points @ points.mT
    products.diagonal(dim1=1, dim2=2).add_(1)
    straight = sample.pilot_of(products)
    return view, sample.beats(sample.pilot(view), straight, _CLEAR_GAIN)


def simple_views(support: Support, weights: Tensor) -> list[View]:
    """Return the views that ignore the targets: the encoder's own, the plain, the standardised."""
    return _sample_of(support, weights, None, None).simple_views()


def _sample_of(
    support: Support, weights: Tensor, noise: float | None, held_out_share: Tensor | None
) -> _Sample:
    positions = shortlist(support.features, support.targets, support.ways, _SAMPLE_SIZE, weights)
    return _Sample(
        kernel=support.kernel,
        features=take_rows(support.features, positions),
        targets=take_rows(support.targets, positions),
        weights=weights.gather(1, positions),
        ways=support.ways,
        noise=noise,
        held_out_share=None if held_out_share is None else held_out_share.gather(1, positions),
    )


def _with_best_sharpness(sample: _Sample, view: View) -> View:
    points = sample.points(view).float()
    distances = squared_distances(points, points)
    views = [replace(view, sharpness=torch.full_like(view.sharpness, s)) for s in _SHARPNESSES]
    pilots = (sample.pilot_of((-s * distances).exp()) for s in _SHARPNESSES)
    return best_view(views, [pilot.error for pilot in pilots])


def _with_relevance(sample: _Sample, view: View) -> View:
    """Scale each column by how much the pilot's prediction changes along it, and repeat."""
    if not sample.narrow:
        return view
    rounds = [_ViewAndPilot(view, sample.pilot(view))]
    for _ in range(_RELEVANCE_ROUNDS):
        view, pilot = rounds[-1]
        factors = pilot.sensitivity(sample.points(view))
        view = _with_best_sharpness(sample, sample.rescaled(view, factors))
        rounds.append(_ViewAndPilot(view, sample.pilot(view)))
    # These scales are fitted to the targets that then judge them, which flatters their error.
    # Akaike's criterion says by about how much.
    gain = (-sample.features.shape[2] / (sample.weights > 0).sum(1)).exp()[:, None, None]
    return sample.replacement(rounds[0], rounds[1:], gain)


def best_view(views: Sequence[View], errors: Sequence[Tensor]) -> View:
    """Return each task's view of least error `(tasks, 1, 1)`."""
    stacked = torch.stack(list(errors))
    # Among errors that differ by rounding alone, the first wins whatever the order of the items.
    best = (stacked <= stacked.amin(0) * (1 + 1e-4)).byte().argmax(0, keepdim=True)

    def chosen(values: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(values)).take_along_dim(best, 0)[0]

    values = {f.name: chosen([getattr(view, f.name) for view in views]) for f in fields(View)}
    return View(**values)
