"""Rows of the unit columns' Gram matrix, computed on first use and shared by a task's outputs."""

from typing import NamedTuple

import numpy as np

from sdkt_plugin.rvm.backends.numba.jit import allocating, compiled, inlined
from sdkt_plugin.rvm.design import CONSTANT_COLUMN


class Gram(NamedTuple):
    """One task's inner products. The design is only read: never copied, centred or scaled."""

    centre: np.ndarray  # (p,): the columns' means with an intercept, else zero
    scale: np.ndarray  # (p,): 1 / the centred norm; zero for a constant column
    overlap: np.ndarray  # (outputs, p): the targets' inner products with the unit columns
    offset: np.ndarray  # (outputs,): the targets' means with an intercept, else zero
    energy: np.ndarray  # (outputs,): their sums of squares, after centring
    rows: np.ndarray  # (capacity, p): the cache, padded so that every row is aligned
    row_of: np.ndarray  # (p,): a column's place in the cache, or -1
    owner: np.ndarray  # (capacity,): the column cached in a place, or -1
    cursor: np.ndarray  # (1,): the place to fill next
    vector: np.ndarray  # (n,): scratch
    every_row: np.ndarray  # (n,): 0, 1, 2, ...


@allocating
def new_gram(rows: int, columns: int, outputs: int, capacity: int) -> Gram:
    return Gram(
        np.empty(columns),
        np.empty(columns),
        np.empty((outputs, columns)),
        np.empty(outputs),
        np.empty(outputs),
        np.empty((capacity, columns + -columns % 4)),
        np.empty(columns, np.int64),
        np.empty(capacity, np.int64),
        np.empty(1, np.int64),
        np.empty(rows),
        np.arange(rows),
    )


@compiled
def combine_rows(
    matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, count: int, out: np.ndarray
) -> None:
    """``out = weights[:count] @ matrix[rows[:count]]``, several rows a pass to save stores."""
    if count == 0:
        out[:] = 0.0
    for k in range(0, count, 6):
        # Past the end, the last row is read again with weight zero: cheaper than a pass of its own.
        a, wa = _weighted_row(rows, weights, count, k)
        b, wb = _weighted_row(rows, weights, count, k + 1)
        c, wc = _weighted_row(rows, weights, count, k + 2)
        d, wd = _weighted_row(rows, weights, count, k + 3)
        e, we = _weighted_row(rows, weights, count, k + 4)
        f, wf = _weighted_row(rows, weights, count, k + 5)
        for j in range(len(out)):
            total = wa * matrix[a, j] + wb * matrix[b, j] + wc * matrix[c, j]
            total += wd * matrix[d, j] + we * matrix[e, j] + wf * matrix[f, j]
            out[j] = total + (out[j] if k else 0.0)


@inlined
def _weighted_row(
    rows: np.ndarray, weights: np.ndarray, count: int, k: int
) -> tuple[np.uint64, float]:
    # An unsigned index spares the inner loop Numba's test for a negative one.
    return (np.uint64(rows[k]), weights[k]) if k < count else (np.uint64(rows[count - 1]), 0.0)


@compiled
def load_task(gram: Gram, design: np.ndarray, targets: np.ndarray, intercept: bool) -> bool:
    """Measure a task's columns and targets, and empty the cache. False if they are not finite."""
    rows, columns = design.shape
    centre, scale, vector = gram.centre, gram.scale, gram.vector
    gram.row_of[:], gram.owner[:], gram.cursor[0] = -1, -1, 0
    centre[:], scale[:], vector[:] = 0.0, 0.0, 1.0 / rows
    if intercept:
        combine_rows(design, gram.every_row, vector, rows, centre)
    for i in range(rows):
        for j in range(columns):
            scale[j] += (design[i, j] - centre[j]) ** 2
    total = 0.0
    for j in range(columns):
        energy = scale[j]
        total += energy
        varies = energy > CONSTANT_COLUMN * (energy + rows * centre[j] ** 2)
        scale[j] = 1 / np.sqrt(energy) if varies else 0.0

    for output in range(targets.shape[1]):
        offset = targets[:, output].sum() / rows if intercept else 0.0
        energy = 0.0
        for i in range(rows):
            vector[i] = targets[i, output] - offset
            energy += vector[i] ** 2
        gram.offset[output], gram.energy[output] = offset, energy
        total += energy
        _project(gram, design, gram.overlap[output])
    return np.isfinite(total)


@compiled
def gram_row(gram: Gram, design: np.ndarray, column: int, slot_of: np.ndarray) -> int:
    """The place of a column's row in the cache. Rows of kept columns are never evicted."""
    if gram.row_of[column] < 0:
        place = gram.cursor[0]
        while gram.owner[place] >= 0 and slot_of[gram.owner[place]] >= 0:
            place = (place + 1) % len(gram.owner)
        if gram.owner[place] >= 0:
            gram.row_of[gram.owner[place]] = -1
        gram.owner[place], gram.row_of[column] = column, place
        gram.cursor[0] = (place + 1) % len(gram.owner)
        for i in range(len(design)):
            gram.vector[i] = (design[i, column] - gram.centre[column]) * gram.scale[column]
        _project(gram, design, gram.rows[place, : len(slot_of)])
    return gram.row_of[column]


@inlined
def _project(gram: Gram, design: np.ndarray, out: np.ndarray) -> None:
    """The inner products of every centred unit column with ``gram.vector``."""
    combine_rows(design, gram.every_row, gram.vector, len(design), out)
    total = gram.vector.sum()
    for j in range(len(out)):
        out[j] = (out[j] - total * gram.centre[j]) * gram.scale[j]
