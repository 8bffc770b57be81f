"""A model's posterior and every column's S and Q, kept up to date by rank-one updates.

Adding, re-estimating and deleting a column are one update. For a direction u over the slots, its
image e = u' G over the columns, a pull t over the outputs and a step k::

    Sigma -= k u u'    mean -= k t u'    S += k e^2    Q += k t e'    residual += k |t|^2

A kept column has u = its row of Sigma, t = its mean and k = 1 / (Sigma_jj + 1 / change of ridge).
A new one has u = (Sigma g, -1), t = -Q and k = -1 / (ridge + S), where g is its row of G.
"""

from typing import NamedTuple

import numpy as np

from sdkt_plugin.rvm.backends.numba.gram import Gram, combine_rows, gram_row
from sdkt_plugin.rvm.backends.numba.jit import allocating, compiled, inlined
from sdkt_plugin.rvm.problem import ILL_CONDITIONED, MAX_PINNED_RIDGE


class Model(NamedTuple):
    """The kept columns fill the first ``size`` slots. Sigma is in units of the noise."""

    size: np.ndarray  # (1,)
    residual: np.ndarray  # (1,): y' (I + design ridge^-1 design')^-1 y, summed over the outputs
    column: np.ndarray  # (slots,)
    row: np.ndarray  # (slots,): the column's place in the Gram cache
    ridge: np.ndarray  # (slots,)
    sigma: np.ndarray  # (slots, slots)
    variance: np.ndarray  # (slots,): its diagonal, contiguous
    mean: np.ndarray  # (outputs, slots)
    slot_of: np.ndarray  # (p,): -1 outside the model
    ceiling: np.ndarray  # (p,): the largest ridge allowed; finite for a pinned column
    sparsity: np.ndarray  # (p,): S; -inf for a barred column
    quality: np.ndarray  # (outputs, p): Q
    energy: np.ndarray  # (p,): Q^2, summed over the outputs
    direction: np.ndarray  # (slots,): u
    image: np.ndarray  # (p,): e
    pull: np.ndarray  # (outputs,): t
    slot_scratch: np.ndarray  # (slots,)
    column_scratch: np.ndarray  # (p,)


@allocating
def new_model(columns: int, outputs: int, slots: int) -> Model:
    return Model(
        np.empty(1, np.int64),
        np.empty(1),
        np.empty(slots, np.int64),
        np.empty(slots, np.int64),
        np.empty(slots),
        np.empty((slots, slots)),
        np.empty(slots),
        np.empty((outputs, slots)),
        np.empty(columns, np.int64),
        np.empty(columns),
        np.empty(columns),
        np.empty((outputs, columns)),
        np.empty(columns),
        np.empty(slots),
        np.zeros(columns),
        np.zeros(outputs),
        np.empty(slots),
        np.empty(columns),
    )


@compiled
def clear(
    model: Model, gram: Gram, first_output: int, keep: np.ndarray, forbid: np.ndarray
) -> None:
    """Become the empty model of the outputs that start at ``first_output``."""
    model.size[0], model.residual[0], model.slot_of[:] = 0, 0.0, -1
    for j in range(len(model.sparsity)):
        model.sparsity[j], model.energy[j] = 1.0 if gram.scale[j] > 0 else 0.0, 0.0
        model.ceiling[j] = MAX_PINNED_RIDGE if keep[j] else np.inf
        if forbid[j]:
            model.sparsity[j] = -np.inf
    for output in range(len(model.pull)):
        model.residual[0] += gram.energy[first_output + output]
        overlap = gram.overlap[first_output + output]
        for j in range(len(overlap)):
            model.quality[output, j] = overlap[j]
            model.energy[j] += overlap[j] ** 2


@inlined
def aim_at_kept(model: Model, gram: Gram, slot: int) -> None:
    """Set the direction, image and pull for a change to the column in ``slot``."""
    size = model.size[0]
    for k in range(size):
        model.direction[k] = model.sigma[slot, k]
    for output in range(len(model.pull)):
        model.pull[output] = model.mean[output, slot]
    combine_rows(gram.rows, model.row, model.direction, size, model.image)


@compiled
def aim_at_new(model: Model, gram: Gram, design: np.ndarray, column: int) -> None:
    """Set the direction, image and pull for adding ``column`` in the next free slot."""
    size, direction, error = model.size[0], model.direction, model.slot_scratch
    model.row[size] = gram_row(gram, design, column, model.slot_of)
    for k in range(size):
        error[k], direction[k] = gram.rows[model.row[size], model.column[k]], 0.0
    direction[size] = -1.0
    _add_sigma_times(model, error)
    if model.variance[:size].sum() > ILL_CONDITIONED:
        # A product with an explicit inverse loses the digits that tell nearly parallel columns
        # apart. One round of iterative refinement wins them back.
        for k in range(size):
            row, product = gram.rows[model.row[k]], model.ridge[k] * direction[k]
            for other in range(size):
                product += row[model.column[other]] * direction[other]
            error[k] -= product
        _add_sigma_times(model, error)
    combine_rows(gram.rows, model.row, direction, size + 1, model.image)
    for output in range(len(model.pull)):
        model.pull[output] = -model.quality[output, column]


@inlined
def _add_sigma_times(model: Model, vector: np.ndarray) -> None:
    for k in range(model.size[0]):
        product = 0.0
        for other in range(model.size[0]):
            product += model.sigma[k, other] * vector[other]
        model.direction[k] += product


@inlined
def set_ridge(model: Model, gram: Gram, design: np.ndarray, column: int, ridge: float) -> None:
    """Add, re-estimate or (at an infinite ridge) delete a column."""
    slot = model.slot_of[column]
    if slot >= 0:
        aim_at_kept(model, gram, slot)
        step = 1 / (model.sigma[slot, slot] + 1 / (ridge - model.ridge[slot]))
    else:
        aim_at_new(model, gram, design, column)
        step = -1 / (ridge + max(-model.image[column], 0.0))
        slot = _open_slot(model, column)
    model.ridge[slot] = ridge
    _update(model, step)
    if ridge == np.inf:
        _close_slot(model, slot)


@inlined
def _update(model: Model, step: float) -> None:
    size, direction, image = model.size[0], model.direction, model.image
    for k in range(size):
        scaled = step * direction[k]
        for other in range(size):
            model.sigma[k, other] -= scaled * direction[other]
        model.variance[k] = model.sigma[k, k]
    for j in range(len(image)):
        model.sparsity[j] += step * image[j] ** 2
    for output in range(len(model.pull)):
        scaled = step * model.pull[output]
        model.residual[0] += scaled * model.pull[output]
        for k in range(size):
            model.mean[output, k] -= scaled * direction[k]
        for j in range(len(image)):
            quality = model.quality[output, j] + scaled * image[j]
            model.quality[output, j] = quality
            model.energy[j] = quality**2 + (model.energy[j] if output else 0.0)


@inlined
def _open_slot(model: Model, column: int) -> int:
    slot = model.size[0]
    for k in range(slot + 1):
        model.sigma[slot, k] = model.sigma[k, slot] = 0.0
    model.mean[:, slot] = 0.0
    model.column[slot], model.slot_of[column], model.size[0] = column, slot, slot + 1
    return slot


@inlined
def _close_slot(model: Model, slot: int) -> None:
    """Free a slot by moving the last one into it."""
    last, column = model.size[0] - 1, model.column[slot]
    for k in range(last + 1):
        model.sigma[slot, k] = model.sigma[last, k]
    for k in range(last):
        model.sigma[k, slot] = model.sigma[k, last]
    for output in range(len(model.pull)):
        model.mean[output, slot] = model.mean[output, last]
    model.column[slot], model.row[slot] = model.column[last], model.row[last]
    model.ridge[slot], model.slot_of[model.column[last]] = model.ridge[last], slot
    model.variance[slot] = model.variance[last]
    model.slot_of[column], model.size[0] = -1, last
