"""The whole search of one problem as one GPU program, in float64.

It makes the moves of `reference.Search` by the rank-one update of `numba.model`. With M slots,
P columns and C outputs, each padded to a power of two, its state is::

    column (M,)     the column in each slot, or -1      sparsity (P,)    S
    ridge (M,)      1 in a free slot                    quality (C, P)   Q
    sigma (M, M)    zero in free slots                  energy (P,)      Q's squares, summed
    variance (M,)   its diagonal                        ridge_of (P,)    inf outside the model
    mean (C, M)     zero in free slots
    strength (M,)   its squares, summed
"""

import triton
import triton.language as tl

from sdkt_plugin.rvm import problem
from sdkt_plugin.rvm.backends.triton.algebra import (
    INF,
    combine,
    end_of,
    entry,
    highest,
    minus_outer,
)

# A kernel can read only those globals that are marked as constants.
ADDITION_HANDICAP = tl.constexpr(problem.ADDITION_HANDICAP)
DELETION_DISCOUNT = tl.constexpr(problem.DELETION_DISCOUNT)
ILL_CONDITIONED = tl.constexpr(problem.ILL_CONDITIONED)
MAX_OVERSHOOT_RATIO = tl.constexpr(problem.MAX_OVERSHOOT_RATIO)
MAX_WEAR = tl.constexpr(problem.MAX_WEAR)
MIN_RELEVANCE = tl.constexpr(problem.MIN_RELEVANCE)
MIN_RIDGE = tl.constexpr(problem.MIN_RIDGE)
MIN_SPARSITY = tl.constexpr(problem.MIN_SPARSITY)
NOISE_FLOOR = tl.constexpr(problem.NOISE_FLOOR)
NOISE_WARM_UP = tl.constexpr(problem.NOISE_WARM_UP)

# How a program ended. It starts only from NEEDS_ROOM, so a later launch redoes only those.
# WORN: its updates gathered too much rounding error to be sure that no move is left.
NEEDS_ROOM, CONVERGED, OUT_OF_STEPS, RUNNING, WORN = map(tl.constexpr, range(5))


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
    sparsity: tl.tensor, energy: tl.tensor, allowed: tl.tensor, scale: tl.tensor
) -> tuple:
    """The most relevant allowed column, its sparsity and its signal, which is zero if none is."""
    usable = allowed & (sparsity > MIN_SPARSITY)
    sparsity = tl.where(usable, sparsity, 1)
    relevance, best = highest(energy / sparsity, usable)
    best_sparsity = entry(sparsity, best)
    return best, best_sparsity, tl.maximum(relevance, 0) * best_sparsity * scale


@triton.jit
def _best_addition(
    sparsity: tl.tensor, energy: tl.tensor, allowed: tl.tensor, scale: tl.tensor, outputs: int
) -> tuple:
    """The worth, column and ridge of `_best_candidate`."""
    best, best_sparsity, signal = _best_candidate(sparsity, energy, allowed, scale)
    ridge = _best_ridge(best_sparsity, signal)
    return tl.where(ridge < INF, _worth(best_sparsity, signal, ridge, outputs), -INF), best, ridge


@triton.jit
def _shifted(
    sparsity: tl.tensor,
    quality: tl.tensor,
    image: tl.tensor,
    pull: tl.tensor,
    step: tl.tensor,
    outputs: int,
    IN_PLACE: tl.constexpr,
) -> tuple:
    """S and the energy after a rank-one update, which changes Q only ``IN_PLACE``."""
    energy = minus_outer(quality, outputs, -step * pull, image, -1, -1, IN_PLACE)
    return sparsity + step * image * image, energy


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
    wanted = tl.load(gram + new * columns + column, column >= 0, 0)
    used = tl.where(column >= 0, tl.arange(0, column.shape[0]), -1)
    direction = combine(sigma, column.shape[0], used, wanted, used)
    if tl.sum(variance, 0) > ILL_CONDITIONED:
        error = wanted - ridge * direction - combine(gram, columns, column, direction, column)
        direction += combine(sigma, column.shape[0], used, error, used)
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
    ratio = tl.minimum(best / ridge, MAX_OVERSHOOT_RATIO)
    ratio = tl.maximum(ratio * MAX_OVERSHOOT_RATIO, 1) / MAX_OVERSHOOT_RATIO
    best = tl.maximum(best * tl.sqrt(ratio), MIN_RIDGE)
    stays = best_worth > price
    gain = tl.where(stays, best_worth - worth, (price - worth) * DELETION_DISCOUNT + tol)
    return worth, gain, tl.where(stays, best, INF)


@triton.jit
def _pair(
    sparsity: tl.tensor,
    quality: tl.tensor,
    pull: tl.tensor,
    outside: tl.tensor,
    first: tl.tensor,
    first_signal: tl.tensor,
    image: tl.tensor,
    scale: tl.tensor,
    outputs: int,
) -> tuple:
    """The worth of adding ``first`` with a second column; its ridge; that column and its ridge."""
    others = outside & (tl.arange(0, outside.shape[0]) != first)
    first_sparsity = entry(sparsity, first)
    free = _shifted(sparsity, quality, image, pull, -1 / first_sparsity, outputs, False)
    partner, partner_sparsity, signal = _best_candidate(free[0], free[1], others, scale)
    overlap = entry(image, partner)
    partner_quality = tl.load(quality + tl.arange(0, pull.shape[0]) * outside.shape[0] + partner)
    partner_weight = (partner_quality - pull * overlap / first_sparsity) / partner_sparsity
    weight = (overlap * partner_weight - pull) / first_sparsity
    ridge = 1 / tl.maximum(tl.sum(weight * weight, 0) * scale, MIN_RIDGE)
    ridge = tl.maximum(ridge, MIN_RIDGE)
    step = -1 / (ridge + first_sparsity)
    sparsity, energy = _shifted(sparsity, quality, image, pull, step, outputs, False)
    worth, second, second_ridge = _best_addition(sparsity, energy, others, scale, outputs)
    worth += _worth(first_sparsity, first_signal, ridge, outputs)
    return tl.where(signal > 0, worth, -INF), ridge, second, second_ridge


_COUNTS = ["columns", "groups", "outputs", "observations", "learn_noise", "budget", "max_iter"]


@triton.jit(do_not_specialize=_COUNTS)
def search(
    grams: tl.tensor,  # (tasks, p, p), of unit columns
    overlaps: tl.tensor,  # (problems, outputs, p), where problems = tasks * groups
    energies: tl.tensor,  # (problems,): the targets' sum of squares
    reals: tl.tensor,  # noise, price and tol; as arguments they would be rounded to float32
    scratch: tl.tensor,  # (problems, M * M + C * M + C * P): sigma, mean and quality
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
    variance, strength = tl.zeros((M,), tl.float64), tl.zeros((M,), tl.float64)
    energy, ridge_of = tl.zeros((P,), tl.float64), tl.full((P,), INF, tl.float64)
    sparsity = tl.load(gram + every_column * (columns + 1), real, 0)
    sigma = scratch + program * (M * M + C * M + C * P)
    mean, quality = sigma + M * M, sigma + M * M + C * M
    for row in range(M + C):
        tl.store(sigma + row * M + slots, 0)
    for output in range(C):
        source = overlaps + (program * outputs + output) * columns
        overlap = tl.load(source + every_column, real & (output < outputs), 0)
        tl.store(quality + output * P + every_column, overlap)
        energy += overlap * overlap
    tl.debug_barrier()
    residual, values = tl.load(energies + program), tl.maximum(observations, 1) * outputs
    floor = tl.where(residual > 0, residual / values, noise) * NOISE_FLOOR
    status, steps = tl.full((), RUNNING, tl.int32), tl.zeros((), tl.int32)
    held, wear = learn_noise != 0, tl.zeros((M,), tl.float64)
    noise = tl.where(held, tl.maximum(noise, floor), noise)

    while status == RUNNING:
        held = held & (steps < NOISE_WARM_UP)
        noise = tl.where((learn_noise != 0) & ~held, tl.maximum(residual / values, floor), noise)
        used, outside, scale = column >= 0, ridge_of == INF, 1 / (noise * outputs)
        size = tl.sum(used.to(tl.int32), 0)

        # A move sets the ridge of `first`, and then that of `second` unless it is -1.
        precision = 1 / tl.where(used, variance, 1)
        signal = strength * precision * precision * scale
        worths, gains, new_ridges = _kept_moves(
            precision - ridge, signal, ridge, outputs, price, tol
        )
        gain, best_slot = highest(gains, used)
        first, first_ridge = entry(column, best_slot), entry(new_ridges, best_slot)
        second, second_ridge, room = tl.full((), -1, tl.int32), first_ridge, size

        new, new_sparsity, new_signal = _best_candidate(sparsity, energy, outside, scale)
        new_ridge = _best_ridge(new_sparsity, new_signal)
        new_gain = (
            _worth(new_sparsity, new_signal, new_ridge, outputs) - price
        ) * ADDITION_HANDICAP
        if (size < budget) & (new_gain > gain):
            gain, first, first_ridge, room = new_gain, new, new_ridge, size + 1

        if ~(gain > tol) & ((price > 0) | (size == budget)):
            slot, end = tl.zeros((), tl.int32), end_of(column)
            while slot < end:
                leaving = entry(column, slot)
                if leaving >= 0:
                    spread = tl.load(sigma + slot * M + slots)
                    echo = combine(gram, columns, column, spread, every_column)
                    weights = tl.load(mean + every_output * M + slot)
                    without = _shifted(
                        sparsity, quality, echo, weights, entry(precision, slot), outputs, False
                    )
                    worth, entering, entering_ridge = _best_addition(
                        without[0], without[1], outside, scale, outputs
                    )
                    worth -= entry(worths, slot)
                    if worth > gain:
                        gain, first, first_ridge = worth, leaving, tl.full((), INF, tl.float64)
                        second, second_ridge, room = entering, entering_ridge, size
                slot += 1

        if ~(gain > tol) & (size + 2 <= budget) & (new_signal > 0):
            explained = _explain(gram, columns, column, ridge, sigma, variance, new)
            unexplained = combine(gram, columns, column, explained, every_column)
            unexplained -= tl.load(gram + new * columns + every_column, real, 0)
            new_pull = -tl.load(quality + every_output * P + new)
            gain, first_ridge, second, second_ridge = _pair(
                sparsity, quality, new_pull, outside, new, new_signal, unexplained, scale, outputs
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
                old = entry(ridge_of, first)
                place = tl.min(tl.where(column == tl.where(old < INF, first, -1), slots, M), 0)
                here = slots == place
                if old < INF:
                    direction = tl.load(sigma + place * M + slots)
                    pull = tl.load(mean + every_output * M + place)
                else:
                    direction = _explain(gram, columns, column, ridge, sigma, variance, first)
                    direction = tl.where(here, -1, direction)
                    pull = -tl.load(quality + every_output * P + first)
                    column = tl.where(here, first, column)
                image = combine(gram, columns, column, direction, every_column)
                if old < INF:
                    step = 1 / (entry(direction, place) + 1 / (first_ridge - old))
                else:
                    step = -1 / (first_ridge + tl.maximum(-entry(image, first), 0))

                sparsity, energy = _shifted(sparsity, quality, image, pull, step, outputs, True)
                residual += step * tl.sum(pull * pull, 0)
                gone, change = tl.where(first_ridge < INF, -1, place), step * direction
                # Triton 3.3 takes a result that is not assigned for a return from this loop.
                _ = minus_outer(sigma, end_of(column), direction, change, gone, gone, True)
                strength = minus_outer(mean, outputs, step * pull, direction, -1, gone, True)
                freed = slots == gone
                variance = tl.where(freed, 0, variance - direction * change)
                column = tl.where(freed, -1, column)
                ridge = tl.where(freed, 1, tl.where(here, first_ridge, ridge))
                ridge_of = tl.where(every_column == first, first_ridge, ridge_of)
                first, first_ridge, second = second, second_ridge, tl.full((), -1, tl.int32)
            wear += tl.abs(variance)

    status = tl.where((status != NEEDS_ROOM) & (tl.sum(wear, 0) > MAX_WEAR), WORN, status)
    tl.store(ridges + program * columns + every_column, ridge_of, real)
    tl.store(noises + program, noise)
    tl.store(step_counts + program, steps)
    tl.store(statuses + program, status)
