"""The whole search of one problem as one GPU program, in float64.

It makes the moves of `reference.Search` by the rank-one update of `numba_model`. All of its state
lives in registers, so that threads never need to meet in memory. With M slots, P columns and C
outputs, each padded to a power of two, that state is::

    column (M,)     the column in each slot, or -1      sparsity (P,)    S
    ridge (M,)      1 in a free slot                    quality (C, P)   Q
    sigma (M, M)    zero in free slots                  ridge_of (P,)    inf outside the model
    variance (M,)   its diagonal                        mean (C, M)      zero in free slots
"""

import triton
import triton.language as tl

from sdkt_plugin.rvm import problem

# A kernel can read only those globals that are marked as constants.
ADDITION_HANDICAP = tl.constexpr(problem.ADDITION_HANDICAP)
ILL_CONDITIONED = tl.constexpr(problem.ILL_CONDITIONED)
MAX_OVERSHOOT_RATIO = tl.constexpr(problem.MAX_OVERSHOOT_RATIO)
MIN_RELEVANCE = tl.constexpr(problem.MIN_RELEVANCE)
MIN_RIDGE = tl.constexpr(problem.MIN_RIDGE)
MIN_SPARSITY = tl.constexpr(problem.MIN_SPARSITY)
NOISE_FLOOR = tl.constexpr(problem.NOISE_FLOOR)
NOISE_WARM_UP = tl.constexpr(problem.NOISE_WARM_UP)
INF = tl.constexpr(float("inf"))
ROWS_A_LOAD = tl.constexpr(8)

# How a program ended. It starts only from NEEDS_ROOM, so a later launch redoes only those.
NEEDS_ROOM, CONVERGED, OUT_OF_STEPS, RUNNING = map(tl.constexpr, range(4))


@triton.jit
def _entry(vector: tl.tensor, index: tl.tensor) -> tl.tensor:
    """``vector[index]``; registers cannot be indexed."""
    return tl.sum(tl.where(tl.arange(0, vector.shape[0]) == index, vector, 0), 0)


@triton.jit
def _column(matrix: tl.tensor, index: tl.tensor) -> tl.tensor:
    """``matrix[:, index]``."""
    return tl.sum(tl.where(tl.arange(0, matrix.shape[1])[None, :] == index, matrix, 0), 1)


@triton.jit
def _times(symmetric: tl.tensor, vector: tl.tensor) -> tl.tensor:
    """``symmetric @ vector``, summed down the columns: a thread holds part of one column."""
    return tl.sum(symmetric * vector[:, None], 0)


@triton.jit
def _row(matrix: tl.tensor, index: tl.tensor) -> tl.tensor:
    """``matrix[index]``."""
    return tl.sum(tl.where(tl.arange(0, matrix.shape[0])[:, None] == index, matrix, 0), 0)


@triton.jit
def _worth(sparsity: tl.tensor, signal: tl.tensor, ridge: tl.tensor, outputs: int) -> tl.tensor:
    """The evidence that a column adds. Here ``signal`` is the mean of q^2 over the noise."""
    return (signal / (ridge + sparsity) - tl.log(1 + sparsity / ridge)) * outputs / 2


@triton.jit
def _best_ridge(sparsity: tl.tensor, signal: tl.tensor) -> tl.tensor:
    relevant = (sparsity > 0) & (signal > sparsity * MIN_RELEVANCE)
    ridge = sparsity * sparsity / tl.where(relevant, signal - sparsity, 1)
    return tl.where(relevant, tl.maximum(ridge, MIN_RIDGE), INF)


@triton.jit
def _best_candidate(
    sparsity: tl.tensor, quality: tl.tensor, allowed: tl.tensor, scale: tl.tensor
) -> tuple:
    """The most relevant allowed column, its sparsity and its signal, which is zero if none is."""
    usable = allowed & (sparsity > MIN_SPARSITY)
    sparsity = tl.where(usable, sparsity, 1)
    relevance = tl.where(usable, tl.sum(quality * quality, 0) / sparsity, 0)
    highest, best = tl.max(relevance, 0, return_indices=True)
    best_sparsity = _entry(sparsity, best)
    return best, best_sparsity, highest * best_sparsity * scale


@triton.jit
def _best_addition(
    sparsity: tl.tensor, quality: tl.tensor, allowed: tl.tensor, scale: tl.tensor, outputs: int
) -> tuple:
    """The worth, column and ridge of `_best_candidate`."""
    best, best_sparsity, signal = _best_candidate(sparsity, quality, allowed, scale)
    ridge = _best_ridge(best_sparsity, signal)
    return tl.where(ridge < INF, _worth(best_sparsity, signal, ridge, outputs), -INF), best, ridge


@triton.jit
def _shifted(
    sparsity: tl.tensor, quality: tl.tensor, image: tl.tensor, pull: tl.tensor, step: tl.tensor
) -> tuple:
    """S and Q after a rank-one update."""
    return sparsity + step * image * image, quality + step * pull[:, None] * image[None, :]


@triton.jit
def _image(
    gram: tl.tensor, columns: int, column: tl.tensor, direction: tl.tensor, at: tl.tensor
) -> tl.tensor:
    """``direction @ G[column][:, at]``. Only the rows of occupied slots are read."""
    slots, image = tl.arange(0, column.shape[0]), tl.zeros(at.shape, tl.float64)
    start, end = tl.zeros((), tl.int32), tl.max(tl.where(column >= 0, slots + 1, 0), 0)
    while start < end:
        chosen = slots[None, :] == start + tl.arange(0, ROWS_A_LOAD)[:, None]
        row = tl.sum(tl.where(chosen, column[None, :], 0), 1)[:, None]
        weight = tl.sum(tl.where(chosen, direction[None, :], 0), 1)[:, None]
        inside = (row >= 0) & ((at >= 0) & (at < columns))[None, :]
        image += tl.sum(weight * tl.load(gram + row * columns + at[None, :], inside, 0), 0)
        start += ROWS_A_LOAD
    return image


@triton.jit
def _explain(
    gram: tl.tensor,
    columns: int,
    column: tl.tensor,
    ridge: tl.tensor,
    sigma: tl.tensor,
    variance: tl.tensor,
    new: tl.tensor,
) -> tl.tensor:
    """``Sigma g`` for the Gram row g of a new column, refined once if Sigma is ill-conditioned."""
    used = column >= 0
    wanted = tl.load(gram + new * columns + column, used, 0)
    direction = _times(sigma, wanted)
    if tl.sum(variance, 0) > ILL_CONDITIONED:
        error = wanted - ridge * direction - _image(gram, columns, column, direction, column)
        direction += _times(sigma, error)
    return direction


@triton.jit
def _kept_moves(
    sparsity: tl.tensor,
    signal: tl.tensor,
    ridge: tl.tensor,
    outputs: int,
    price: tl.tensor,
    tol: tl.tensor,
) -> tuple:
    """For each slot: its worth now, and the gain and new ridge of re-estimating or deleting it."""
    best = _best_ridge(sparsity, signal)
    worth = _worth(sparsity, signal, ridge, outputs)
    best_worth = _worth(sparsity, signal, best, outputs)
    near = tl.maximum(best, ridge) < tl.minimum(best, ridge) * MAX_OVERSHOOT_RATIO
    best = tl.where(near, tl.maximum(best * tl.sqrt(best / ridge), MIN_RIDGE), best)
    stays = best_worth > price
    return worth, tl.where(stays, best_worth, price + tol) - worth, tl.where(stays, best, INF)


@triton.jit
def _pair(
    sparsity: tl.tensor,
    quality: tl.tensor,
    outside: tl.tensor,
    first: tl.tensor,
    first_signal: tl.tensor,
    image: tl.tensor,
    scale: tl.tensor,
    outputs: int,
) -> tuple:
    """The worth of adding ``first`` with a second column; its ridge; that column and its ridge."""
    others = outside & (tl.arange(0, outside.shape[0]) != first)
    first_sparsity, pull = _entry(sparsity, first), -_column(quality, first)
    free_sparsity, free_quality = _shifted(sparsity, quality, image, pull, -1 / first_sparsity)
    partner, partner_sparsity, signal = _best_candidate(free_sparsity, free_quality, others, scale)
    partner_weight = _column(free_quality, partner) / partner_sparsity
    weight = (_entry(image, partner) * partner_weight - pull) / first_sparsity
    ridge = 1 / tl.maximum(tl.sum(weight * weight, 0) * scale, MIN_RIDGE)
    ridge = tl.maximum(ridge, MIN_RIDGE)
    sparsity, quality = _shifted(sparsity, quality, image, pull, -1 / (ridge + first_sparsity))
    worth, second, second_ridge = _best_addition(sparsity, quality, others, scale, outputs)
    worth += _worth(first_sparsity, first_signal, ridge, outputs)
    return tl.where(signal > 0, worth, -INF), ridge, second, second_ridge


_COUNTS = ["columns", "groups", "outputs", "observations", "learn_noise", "budget", "max_iter"]


@triton.jit(do_not_specialize=_COUNTS)
def search(
    grams: tl.tensor,  # (tasks, p, p), of unit columns
    overlaps: tl.tensor,  # (problems, outputs, p), where problems = tasks * groups
    energies: tl.tensor,  # (problems,): the targets' sum of squares
    reals: tl.tensor,  # noise, price and tol; as arguments they would be rounded to float32
    ridges: tl.tensor,  # out: (problems, p)
    noises: tl.tensor,  # out: (problems,)
    step_counts: tl.tensor,  # out: (problems,)
    statuses: tl.tensor,  # in and out: (problems,)
    columns: int,
    groups: int,
    outputs: int,
    observations: int,
    learn_noise: int,
    budget: int,
    max_iter: int,
    M: tl.constexpr,
    P: tl.constexpr,
    C: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    if tl.load(statuses + program) != NEEDS_ROOM:
        return
    gram = grams + program // groups * columns * columns
    slots, every_column, every_output = tl.arange(0, M), tl.arange(0, P), tl.arange(0, C)
    real = every_column < columns
    noise, price, tol = tl.load(reals), tl.load(reals + 1), tl.load(reals + 2)

    column, ridge = tl.full((M,), -1, tl.int32), tl.full((M,), 1, tl.float64)
    sigma, mean = tl.zeros((M, M), tl.float64), tl.zeros((C, M), tl.float64)
    variance, ridge_of = tl.zeros((M,), tl.float64), tl.full((P,), INF, tl.float64)
    sparsity = tl.load(gram + every_column * (columns + 1), real, 0)
    overlap = overlaps + (program * outputs + every_output[:, None]) * columns
    quality = tl.load(
        overlap + every_column[None, :], (every_output < outputs)[:, None] & real[None, :], 0
    )
    residual, values = tl.load(energies + program), tl.maximum(observations, 1) * outputs
    floor = tl.where(residual > 0, residual / values, noise) * NOISE_FLOOR
    status, steps = tl.full((), RUNNING, tl.int32), tl.zeros((), tl.int32)
    held = learn_noise != 0

    while status == RUNNING:
        held = held & (steps < NOISE_WARM_UP)
        noise = tl.where((learn_noise != 0) & ~held, tl.maximum(residual / values, floor), noise)
        used, outside, scale = column >= 0, ridge_of == INF, 1 / (noise * outputs)
        size = tl.sum(used.to(tl.int32), 0)

        # A move sets the ridge of `first`, and then that of `second` unless it is -1.
        precision = 1 / tl.where(used, variance, 1)
        signal = tl.sum(mean * mean, 0) * precision * precision * scale
        worths, gains, new_ridges = _kept_moves(
            precision - ridge, signal, ridge, outputs, price, tol
        )
        gain, best_slot = tl.max(tl.where(used, gains, -INF), 0, return_indices=True)
        first, first_ridge = _entry(column, best_slot), _entry(new_ridges, best_slot)
        second, second_ridge, room = tl.full((), -1, tl.int32), first_ridge, size

        new, new_sparsity, new_signal = _best_candidate(sparsity, quality, outside, scale)
        new_ridge = _best_ridge(new_sparsity, new_signal)
        new_gain = (
            _worth(new_sparsity, new_signal, new_ridge, outputs) - price
        ) * ADDITION_HANDICAP
        if (size < budget) & (new_gain > gain):
            gain, first, first_ridge, room = new_gain, new, new_ridge, size + 1

        if ~(gain > tol) & ((price > 0) | (size == budget)):
            slot, end = tl.zeros((), tl.int32), tl.max(tl.where(used, slots + 1, 0), 0)
            while slot < end:
                leaving = _entry(column, slot)
                if leaving >= 0:
                    echo = _image(gram, columns, column, _row(sigma, slot), every_column)
                    without = _shifted(
                        sparsity, quality, echo, _column(mean, slot), _entry(precision, slot)
                    )
                    worth, entering, entering_ridge = _best_addition(
                        without[0], without[1], outside, scale, outputs
                    )
                    worth -= _entry(worths, slot)
                    if worth > gain:
                        gain, first, first_ridge = worth, leaving, tl.full((), INF, tl.float64)
                        second, second_ridge, room = entering, entering_ridge, size
                slot += 1

        if ~(gain > tol) & (size + 2 <= budget) & (new_signal > 0):
            explained = _explain(gram, columns, column, ridge, sigma, variance, new)
            unexplained = _image(gram, columns, column, explained, every_column)
            unexplained -= tl.load(gram + new * columns + every_column, real, 0)
            gain, first_ridge, second, second_ridge = _pair(
                sparsity, quality, outside, new, new_signal, unexplained, scale, outputs
            )
            gain, first, room = gain - 2 * price, new, size + 2

        if ~(gain > tol):
            status = tl.where(held, status, CONVERGED)
            held = held & (gain > tol)
        elif steps == max_iter:
            status = tl.full((), OUT_OF_STEPS, tl.int32)
        elif room > M:
            status = tl.full((), NEEDS_ROOM, tl.int32)
        else:
            steps += 1
            while first >= 0:
                old = _entry(ridge_of, first)
                place = tl.min(tl.where(column == tl.where(old < INF, first, -1), slots, M), 0)
                here = slots == place
                if old < INF:
                    direction, pull = _row(sigma, place), _column(mean, place)
                else:
                    direction = _explain(gram, columns, column, ridge, sigma, variance, first)
                    direction, pull = tl.where(here, -1, direction), -_column(quality, first)
                    column = tl.where(here, first, column)
                image = _image(gram, columns, column, direction, every_column)
                if old < INF:
                    step = 1 / (_entry(direction, place) + 1 / (first_ridge - old))
                else:
                    step = -1 / (first_ridge + tl.maximum(-_entry(image, first), 0))

                sparsity, quality = _shifted(sparsity, quality, image, pull, step)
                residual += step * tl.sum(pull * pull, 0)
                freed = slots == tl.where(first_ridge < INF, -1, place)
                sigma -= direction[:, None] * (step * direction)[None, :]
                if first_ridge == INF:
                    sigma = tl.where(freed[:, None] | freed[None, :], 0, sigma)
                variance = tl.where(freed, 0, variance - direction * (step * direction))
                mean = tl.where(freed[None, :], 0, mean - step * pull[:, None] * direction[None, :])
                column = tl.where(freed, -1, column)
                ridge = tl.where(freed, 1, tl.where(here, first_ridge, ridge))
                ridge_of = tl.where(every_column == first, first_ridge, ridge_of)
                first, first_ridge, second = second, second_ridge, tl.full((), -1, tl.int32)

    tl.store(ridges + program * columns + every_column, ridge_of, real)
    tl.store(noises + program, noise)
    tl.store(step_counts + program, steps)
    tl.store(statuses + program, status)
