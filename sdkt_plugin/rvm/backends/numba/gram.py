"""Rows of the unit columns' Gram matrix, computed on first use and shared by a task's outputs."""

from typing import NamedTuple

import numpy as np

from sdkt_plugin.rvm.backends.numba.jit import allocating, compiled, inlined
from sdkt_plugin.rvm.backends.numba.lanes import (
    LANES,
    Lanes,
    aligned,
    lane,
    load,
    load_some,
    padded,
    spread,
    store,
)
from sdkt_plugin.rvm.design import CONSTANT_COLUMN

STRIP = 4 * LANES


class Gram(NamedTuple):
    """One task's inner products. The design is only read: never copied, centred or scaled.

    Floats along n or p are padded with zeros to whole lanes.
    """

    centre: np.ndarray  # (p,): the columns' means with an intercept, else zero
    scale: np.ndarray  # (p,): 1 / the centred norm; zero for a constant column
    overlap: np.ndarray  # (outputs, p): the targets' inner products with the unit columns
    offset: np.ndarray  # (outputs,): the targets' means with an intercept, else zero
    energy: np.ndarray  # (outputs,): their sums of squares, after centring
    rows: np.ndarray  # (capacity, p): the cache; its odd width spreads rows over the CPU's caches
    row_of: np.ndarray  # (p,): a column's place in the cache, or -1
    owner: np.ndarray  # (capacity,): the column cached in a place, or -1
    cursor: np.ndarray  # (1,): the place to fill next
    vector: np.ndarray  # (n,): scratch


@inlined
def in_strips(length: int) -> int:
    return length + -length % STRIP


@allocating
def new_gram(rows: int, columns: int, outputs: int, capacity: int) -> Gram:
    by_column = aligned(2, columns)
    return Gram(
        by_column[0],
        by_column[1],
        aligned(outputs, columns),
        np.empty(outputs),
        np.empty(outputs),
        aligned(capacity, in_strips(columns) + LANES),
        np.empty(columns, np.int64),
        np.empty(capacity, np.int64),
        np.empty(1, np.int64),
        np.zeros(padded(rows)),
    )


@compiled
def load_task(gram: Gram, design: np.ndarray, targets: np.ndarray, intercept: bool) -> bool:
    """Measure a task's columns and targets, and empty the cache. False if they are not finite."""
    rows, columns = design.shape
    centre, scale, vector = gram.centre, gram.scale, gram.vector
    gram.row_of[:], gram.owner[:], gram.cursor[0], centre[:], scale[:] = -1, -1, 0, 0.0, 0.0
    if intercept:
        for i in range(rows):
            for j in range(columns):
                centre[j] += design[i, j]
        for j in range(columns):
            centre[j] /= rows
    for i in range(rows):
        for j in range(0, columns, LANES):
            deviation = load_some(design, (i, j), columns - j) - load(centre, j)
            store(scale, j, load(scale, j) + deviation * deviation)
    total = 0.0
    for j in range(columns):
        energy = scale[j]
        total += energy
        varies = energy > CONSTANT_COLUMN * (energy + rows * centre[j] ** 2)
        scale[j] = 1 / np.sqrt(energy) if varies else 0.0

    for output in range(targets.shape[1]):
        offset, energy, varies = 0.0, 0.0, False
        if intercept:  # As `design.exact_mean`, so that constant targets leave nothing.
            for i in range(rows):
                offset += targets[i, output]
                varies |= targets[i, output] != targets[0, output]
            offset = offset / rows if varies else targets[0, output]
        for i in range(rows):
            vector[i] = targets[i, output] - offset
            energy += vector[i] ** 2
        gram.offset[output], gram.energy[output] = offset, energy
        total += energy
        _project(design, centre, scale, vector, gram.overlap[output])
    return np.isfinite(total)


@inlined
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
        centre, scale = gram.centre[column], gram.scale[column]
        for i in range(len(design)):
            gram.vector[i] = (design[i, column] - centre) * scale
        _project(design, gram.centre, gram.scale, gram.vector, gram.rows[place])
    return gram.row_of[column]


@compiled
def _project(
    design: np.ndarray, centre: np.ndarray, scale: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """The inner products of every centred unit column with ``vector``, eight rows a pass."""
    rows, columns = design.shape
    whole = columns - columns % LANES
    out[:] = 0.0
    for i in range(0, rows, LANES):
        weights = load(vector, i)
        for j in range(0, whole, LANES):
            store(out, j, load(out, j) + _tile(design, centre, weights, i, j, LANES))
        if whole < columns:
            rest = _tile(design, centre, weights, i, whole, columns - whole)
            store(out, whole, load(out, whole) + rest)
    for j in range(0, columns, LANES):
        store(out, j, load(out, j) * load(scale, j))


@inlined
def _tile(
    design: np.ndarray, centre: np.ndarray, weights: Lanes, i: int, j: int, count: int
) -> Lanes:
    """``weights @`` the centred tile at (i, j). Rows past the end repeat the last, at weight 0."""
    product, mean = spread(0.0), load(centre, j)
    for k in range(LANES):
        row = min(i + k, len(design) - 1)
        product += lane(weights, k) * (load_some(design, (row, j), count) - mean)
    return product
