"""The moves of `reference.Search`, chosen from the running statistics of a `Model`."""

import numpy as np

from sdkt_plugin.rvm.backends.numba.gram import Gram
from sdkt_plugin.rvm.backends.numba.jit import compiled, inlined
from sdkt_plugin.rvm.backends.numba.model import Model, aim_at_kept, aim_at_new, set_ridge
from sdkt_plugin.rvm.problem import (
    ADDITION_HANDICAP,
    MAX_COLUMNS,
    MAX_OVERSHOOT_RATIO,
    MIN_RELEVANCE,
    MIN_RIDGE,
    MIN_SPARSITY,
    NOISE_FLOOR,
    NOISE_WARM_UP,
    Settings,
)

# The gain; a column and its new ridge; and for a double move a second column and ridge, else -1.
Move = tuple[float, int, float, int, float]
NO_MOVE: Move = (-np.inf, -1, np.inf, -1, np.inf)
_PLACE_BITS = MAX_COLUMNS - 1


@compiled
def search(
    model: Model,
    gram: Gram,
    design: np.ndarray,
    alpha: np.ndarray,
    noise: float,
    observations: int,
    settings: Settings,
) -> tuple[float, bool, int]:
    """Climb from ``alpha`` and ``noise``. Returns the noise, convergence, and the steps taken."""
    values = max(observations, 1) * len(model.pull)
    tol = settings.tol
    floor = NOISE_FLOOR * (model.residual[0] / values if model.residual[0] > 0 else settings.noise)
    for column in range(len(alpha)):
        ridge = max(alpha[column] * noise * gram.scale[column] ** 2, MIN_RIDGE)
        ridge = min(ridge, model.ceiling[column])
        if gram.scale[column] > 0 and ridge < np.inf:
            set_ridge(model, gram, design, column, ridge)
    steps, held = 0, settings.learn_noise
    while True:
        size, held = model.size[0], held and steps < NOISE_WARM_UP
        if settings.learn_noise and not held:
            noise = max(model.residual[0] / values, floor)
        move = _single_move(model, noise, settings)
        if not move[0] > tol and (settings.price > 0 or size == settings.budget):
            move = _swap(model, gram, noise)
        if not move[0] > tol and size + 2 <= min(settings.budget, len(model.ridge)):
            move = _add_pair(model, gram, design, noise, settings.price)
        gain, column, ridge, second, second_ridge = move
        if not gain > tol:
            if not held:
                return noise, True, steps
            held = False
            continue
        if steps == settings.max_iter or (size == len(model.ridge) and model.slot_of[column] < 0):
            return noise, False, steps
        while column >= 0:
            set_ridge(model, gram, design, column, ridge)
            column, ridge, second = second, second_ridge, -1
        steps += 1


@inlined
def _worth(sparsity: float, signal: float, ridge: float, outputs: int) -> float:
    """The evidence that a column adds. Here ``signal`` is the mean of q^2 over the noise."""
    return 0.5 * outputs * (signal / (ridge + sparsity) - np.log1p(sparsity / ridge))


@inlined
def _best_ridge(sparsity: float, signal: float) -> float:
    if sparsity > 0 and signal > MIN_RELEVANCE * sparsity:
        return max(sparsity**2 / (signal - sparsity), MIN_RIDGE)
    return np.inf


@inlined
def _kept_statistics(model: Model, slot: int, noise: float) -> tuple[float, float]:
    """The sparsity and signal of a kept column, against the other kept columns."""
    precision, energy = 1 / model.sigma[slot, slot], 0.0
    for output in range(len(model.pull)):
        energy += model.mean[output, slot] ** 2
    return precision - model.ridge[slot], energy * precision**2 / (len(model.pull) * noise)


@inlined
def _best_candidate(
    model: Model, step: float, barred: int, noise: float
) -> tuple[int, float, float]:
    """The best column outside the model, were the update that it is aimed at made with ``step``.

    Returns the column, or -1, with its sparsity and signal. Worth rises with q^2 / s, so that no
    logarithm is needed to find it.
    """
    image, relevance, outputs = model.image, model.column_scratch, len(model.pull)
    if step != 0:
        relevance[:] = 0.0
        for output in range(outputs):
            scaled = step * model.pull[output]
            for j in range(len(image)):
                relevance[j] += (model.quality[output, j] + scaled * image[j]) ** 2
        for j in range(len(image)):
            sparsity = model.sparsity[j] + step * image[j] ** 2
            relevance[j] = relevance[j] / sparsity if sparsity > MIN_SPARSITY else 0.0
    else:
        for j in range(len(image)):
            sparsity = model.sparsity[j]
            relevance[j] = model.energy[j] / sparsity if sparsity > MIN_SPARSITY else 0.0
    for slot in range(model.size[0]):
        relevance[model.column[slot]] = 0.0
    if barred >= 0:
        relevance[barred] = 0.0
    best = _argmax(relevance)
    if best < 0:
        return best, 0.0, 0.0
    sparsity = model.sparsity[best] + step * image[best] ** 2
    return best, sparsity, relevance[best] * sparsity / (outputs * noise)


@inlined
def _best_addition(
    model: Model, step: float, barred: int, noise: float
) -> tuple[float, int, float]:
    """The worth, column and ridge of `_best_candidate`."""
    column, sparsity, signal = _best_candidate(model, step, barred, noise)
    ridge = _best_ridge(sparsity, signal)
    if ridge == np.inf:
        return -np.inf, -1, ridge
    return _worth(sparsity, signal, ridge, len(model.pull)), column, ridge


@inlined
def _kept_move(model: Model, slot: int, noise: float, settings: Settings) -> tuple[float, float]:
    """The gain and the new ridge of re-estimating or deleting the column in ``slot``."""
    outputs, price = len(model.pull), settings.price
    sparsity, signal = _kept_statistics(model, slot, noise)
    ceiling = model.ceiling[model.column[slot]]
    old, new = model.ridge[slot], min(_best_ridge(sparsity, signal), ceiling)
    priced = price > 0 and ceiling == np.inf
    if new == np.inf or (priced and _worth(sparsity, signal, new, outputs) <= price):
        return price - _worth(sparsity, signal, old, outputs) + settings.tol, np.inf
    fit = signal * (old - new) / ((new + sparsity) * (old + sparsity))
    growth = old * (new + sparsity) / (new * (old + sparsity))
    if max(new, old) < MAX_OVERSHOOT_RATIO * min(new, old):
        new = min(max(new * np.sqrt(new / old), MIN_RIDGE), ceiling)
    return 0.5 * outputs * (fit - np.log(growth)), new


@inlined
def _bound_kept_gains(model: Model, noise: float, settings: Settings, bound: np.ndarray) -> None:
    """Upper bounds on `_kept_move`'s gains that need no logarithm, and so vectorise.

    With x = Q^2 / (S noise), no change of ridge gains more than (x - 1 - log x) / 2 an output.
    """
    outputs = len(model.pull)
    for output in range(outputs):
        for k in range(len(bound)):
            bound[k] = model.mean[output, k] ** 2 + (bound[k] if output else 0.0)
    for k in range(len(bound)):
        undetermined = model.ridge[k] * model.variance[k]
        x = model.ridge[k] * bound[k] / (outputs * noise * (1 - undetermined))
        excess = x - MIN_RELEVANCE * undetermined
        stays = (excess > 0) & (outputs * excess**2 > 4 * settings.price * x * undetermined)
        refund = 0.0 if stays else settings.price + settings.tol
        bound[k] = 0.25 * outputs * (x - 1) ** 2 / min(abs(x), 1.0) + refund


@inlined
def _single_move(model: Model, noise: float, settings: Settings) -> Move:
    price, bound = settings.price, model.slot_scratch[: model.size[0]]
    _bound_kept_gains(model, noise, settings, bound)
    best_gain, best_column, best_ridge = -np.inf, -1, np.inf
    slot = _argmax(bound)
    while slot >= 0 and bound[slot] > best_gain:
        gain, ridge = _kept_move(model, slot, noise, settings)
        if gain > best_gain:
            best_gain, best_column, best_ridge = gain, model.column[slot], ridge
        bound[slot] = 0.0
        slot = _argmax(bound)
    if model.size[0] < settings.budget:
        worth, column, ridge = _best_addition(model, 0.0, -1, noise)
        if (worth - price) * ADDITION_HANDICAP > best_gain:
            best_gain, best_column, best_ridge = (worth - price) * ADDITION_HANDICAP, column, ridge
    return best_gain, best_column, best_ridge, -1, np.inf


@compiled
def _swap(model: Model, gram: Gram, noise: float) -> Move:
    best = NO_MOVE
    for slot in range(model.size[0]):
        if model.ceiling[model.column[slot]] < np.inf:
            continue
        aim_at_kept(model, gram, slot)
        worth, column, ridge = _best_addition(model, 1 / model.sigma[slot, slot], -1, noise)
        sparsity, signal = _kept_statistics(model, slot, noise)
        gain = worth - _worth(sparsity, signal, model.ridge[slot], len(model.pull))
        if gain > best[0]:
            best = gain, model.column[slot], np.inf, column, ridge
    return best


@compiled
def _add_pair(model: Model, gram: Gram, design: np.ndarray, noise: float, price: float) -> Move:
    outputs = len(model.pull)
    first, sparsity, signal = _best_candidate(model, 0.0, -1, noise)
    if first < 0:
        return NO_MOVE
    aim_at_new(model, gram, design, first)
    partner, partner_sparsity, _ = _best_candidate(model, -1 / sparsity, first, noise)
    if partner < 0:
        return NO_MOVE
    coupling, energy = model.image[partner] / sparsity, 0.0
    for output in range(outputs):
        quality = model.quality[output, first]
        partner_weight = (model.quality[output, partner] + coupling * quality) / partner_sparsity
        energy += (quality / sparsity + coupling * partner_weight) ** 2
    ridge = min(max(outputs * noise / energy, MIN_RIDGE), 1 / MIN_RIDGE)
    worth, second, second_ridge = _best_addition(model, -1 / (ridge + sparsity), first, noise)
    gain = worth + _worth(sparsity, signal, ridge, outputs) - 2 * price
    return gain, first, ridge, second, second_ridge


@inlined
def _argmax(values: np.ndarray) -> int:
    """The place of the largest of some non-negative values, or -1 if all are zero.

    Such floats are ordered as their bits are. With its place written over the last bits of each,
    one maximum of integers, which vectorises, finds the answer.
    """
    highest = 0
    for j in range(len(values)):
        highest = max(highest, (int(np.float64(values[j]).view(np.int64)) | _PLACE_BITS) - j)
    return _PLACE_BITS - (highest & _PLACE_BITS) if highest > _PLACE_BITS else -1
