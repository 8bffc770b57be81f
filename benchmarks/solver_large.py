"""The sections of solver.py on large problems: `hundred`, `thousand` and `million`, on one thread.

A peak is that of a new process, with the inputs and the interpreter. The noise is the default of
`rvm-shared`. "gained" is the log evidence above that of the empty model, summed over the classes.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file
from solver_inputs import Workload, overlapping_classes
from solver_measures import fastest, in_new_process, memory, print_table
from torch import Tensor
from torch.nn.functional import normalize

from sdkt_plugin import rvm
from sdkt_plugin.api.shortlist import shortlist
from sdkt_plugin.rvm.design import Design, only_columns

OUTCOME = ["back end", "vectors", "steps", "converged", "log evidence"]


def rbf(left: Tensor, right: Tensor) -> Tensor:
    """exp(-d^2 / 2), for features of unit length."""
    return (left.double() @ right.double().mT).sub_(1).exp_()


def fit(design: Design, targets: Tensor, **settings: Any) -> rvm.Fit:
    ways = targets.shape[2]
    defaults = {"shared": True, "intercept": True, "noise": 0.64 * (ways - 1) / ways**2}
    result = rvm.solve(design, targets, **defaults | settings)
    _ = result.posterior
    return result


def outcome(result: rvm.Fit) -> list[str]:
    counts = int(result.kept.any(2).sum()), int(result.steps.max()), bool(result.converged.all())
    return [result.backend, *map(str, counts), f"{result.log_evidence.sum():,.0f}"]


def hundred_classes(options: argparse.Namespace) -> Iterator[tuple[str, Tensor, Tensor]]:
    yield "Gaussian", *overlapping_classes(1, 100, 20, 384)
    if options.features and (path := options.features / "omniglot.safetensors").exists():
        stored = load_file(path)
        pool = Workload("omniglot", 100, 20, stored["features"].float(), stored["labels"])
        features, targets = pool.episodes(1)
        yield "Omniglot", normalize(features - features.mean(1, keepdim=True), dim=2), targets


def hundred(options: argparse.Namespace) -> None:
    rows = []
    for name, features, targets in hundred_classes(options):
        design = rbf(features, features)
        empty = fit(design, targets, max_iter=0).log_evidence.sum()
        for backend in ("auto", "numba"):
            solve = partial(fit, design, targets, max_vectors=200, backend=backend)
            result, gram = solve(), fastest(partial(torch.bmm, design.mT, design), options)
            seconds, gained = fastest(solve, options), result.log_evidence.sum() - empty
            cells = f"{gram:.2f}", f"{seconds:.2f} ({seconds / gram:.1f}x)"
            rows.append([name, *cells, *outcome(result), f"{gained:,.0f}"])
    header = ["features", "Gram matrix, s", "solve, s", *OUTCOME, "gained"]
    print_table("100 classes of 20, RBF, 200 vectors; the target is 5x", header, rows)


def measure(
    ways: int, shots: int, kernel: str, vectors: int, options: argparse.Namespace
) -> tuple[float, int, int, list[str]]:
    """Seconds, the bytes of the inputs and of the peak, and the outcome."""
    torch.set_num_threads(1)
    features, targets = overlapping_classes(1, ways, shots, 384)
    start = options.clock()
    design: Design = features, features
    if kernel == "RBF":
        whole = rvm.Pairwise(features, features, rbf)
        design = only_columns(whole, shortlist(features, targets, ways))
    result = fit(design, targets, max_vectors=vectors)
    seconds = options.clock() - start
    return seconds, features.nbytes + targets.nbytes, memory("VmHWM"), outcome(result)


def thousand(options: argparse.Namespace) -> None:
    rows = []
    for kernel in ("cosine", "RBF"):
        seconds, _, peak, cells = in_new_process(measure, 1000, 20, kernel, 2000, options)
        rows.append([kernel, f"{seconds:.0f}", f"{peak / 1e9:.2f}", *cells])
    title = "1,000 classes of 20, 384 features, 2,000 vectors; the targets are 120 s and 4 GB"
    print_table(title, ["kernel", "seconds", "peak GB", *OUTCOME], rows)


def million(options: argparse.Namespace) -> None:
    rows = []
    for items in (10_000, 100_000, 1_000_000):
        seconds, inputs, peak, cells = in_new_process(
            measure, 10, items // 10, "cosine", 50, options
        )
        times = f"{seconds:.2f}", f"{1e6 * seconds / items:.0f}"
        sizes = f"{inputs / 1e9:.2f}", f"{peak / 1e9:.2f} ({peak / inputs:.1f}x)"
        rows.append([f"{items:,}", *times, *sizes, *cells])
    header = ["items", "seconds", "us an item", "inputs, GB", "peak, GB", *OUTCOME]
    title = "10 classes, 384 float32 features, 50 vectors; the targets are linear time and 3x"
    print_table(title, header, rows)


SECTIONS = {section.__name__: section for section in (hundred, thousand, million)}
