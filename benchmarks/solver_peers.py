"""Other RVM packages on the same problem: a given design, fixed noise and no intercept.

Each returns the seconds spent in its own calls, and alpha for the unscaled columns, so that one
function can score every solver.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from fastrvm._sparsebayes_bindings import Likelihood, SparseBayes
from sklearn_rvm import EMRVR
from solver_inputs import NOISE
from torch import Tensor

Clock = Callable[[], float]


def fastrvm(design: Tensor, targets: Tensor, clock: Clock) -> tuple[float, Tensor]:
    """The C++ core, called directly, without the estimator's validation and kernel."""
    alpha, seconds = np.full((len(design), design.shape[2], targets.shape[2]), np.inf), 0.0
    for task, head in np.ndindex(len(design), targets.shape[2]):
        basis, wanted = np.asfortranarray(design[task]), targets[task, :, head].contiguous().numpy()
        start = clock()
        result = SparseBayes(
            Likelihood.Gaussian, iterations=10_000, fixed_noise=True, noise_std=math.sqrt(NOISE)
        ).inference(basis, wanted)
        seconds += clock() - start
        # It divides alpha by the squared norm of the column, where Eq. 7 needs it multiplied.
        kept = result["relevant_idx"].ravel()
        norms = np.linalg.norm(basis[:, kept], axis=0)
        alpha[task, kept, head] = result["alpha"].ravel() * norms**4
    return seconds, torch.from_numpy(alpha)


def sklearn_rvm(design: Tensor, targets: Tensor, clock: Clock) -> tuple[float, Tensor]:
    alpha, seconds = np.full((len(design), design.shape[2], targets.shape[2]), np.inf), 0.0
    for task, head in np.ndindex(len(design), targets.shape[2]):
        model = EMRVR(kernel="precomputed", gamma="auto", bias_used=False, beta_fixed=1 / NOISE)
        with warnings.catch_warnings(action="ignore"):
            start = clock()
            model.fit(design[task].numpy(), targets[task, :, head].numpy())
            seconds += clock() - start
        # It divides the whole design by the root of its mean.
        alpha[task, model.relevance_, head] = model.alpha_ * float(design[task].mean())
    return seconds, torch.from_numpy(alpha)
