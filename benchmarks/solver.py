"""Time the RVM solver against its peers, across threads, at scale and from a cold start.

    python benchmarks/solver.py --features FOLDER         # every section
    python benchmarks/solver.py --features FOLDER peers   # one section

FOLDER holds omniglot.safetensors and miniimagenet.safetensors, as export_features.py writes them.
Without it, only digit pixels are used. A timed call runs from the design matrix to `fit.posterior`.

"nats" is the mean log evidence of a head minus fastrvm's, with its standard error over episodes.
The floor is what it would cost merely to verify the answer: the design read once, the Gram rows of
the kept columns, and every column's S.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

import solver_large
import solver_peers
import torch
from solver_inputs import NOISE, overlapping_classes, workloads
from solver_measures import fastest, in_new_process, memory, print_table
from threadpoolctl import threadpool_limits
from torch import Tensor

from sdkt_plugin import rvm

FLOOR = ["floor MFLOP", "floor MB"]


def fit(design: Tensor | tuple[Tensor, Tensor], targets: Tensor, **settings: Any) -> rvm.Fit:
    result = rvm.solve(design, targets, noise=NOISE, **settings)
    _ = result.posterior
    return result


def fit_one_by_one(tasks: list[tuple[Tensor, Tensor]]) -> None:
    for task in tasks:
        fit(*task)


def floor(result: rvm.Fit, inputs: Tensor, shared: bool = False) -> list[str]:
    """Millions of operations and bytes an episode. ``inputs`` is the design, or its one factor."""
    _, columns, outputs = result.kept.shape
    sizes = result.kept[..., : 1 if shared else outputs].sum(1)
    passes = result.kept.any(2).sum(1) + outputs + 1
    operations = 2 * inputs[0].numel() * passes + columns * sizes.square().sum(1)
    traffic = inputs[0].nbytes + result.alpha[0].nbytes + result.weights[0].nbytes
    return [f"{operations.double().mean() / 1e6:.2f}", f"{traffic / 1e6:.2f}"]


def evidence(design: Tensor, targets: Tensor, alpha: Tensor) -> Tensor:
    return rvm.log_evidence(design, targets, alpha.cpu(), NOISE).mean(1)


def peers(options: argparse.Namespace) -> None:
    rows, slow_rows = [], []
    for workload in workloads(options.features):
        design, targets = workload.kernels(options.episodes)
        result, milliseconds = fit(design, targets), 1e3 / len(design)
        tasks = list(zip(design.split(1), targets.split(1), strict=True))
        once, rounds = argparse.Namespace(clock=options.clock, repeats=1), []
        for _ in range(options.repeats):  # In turns, so that a slow spell of the machine hits all.
            peer, alpha = solver_peers.fastrvm(design, targets, options.clock)
            calls = partial(fit, design, targets), partial(fit_one_by_one, tasks)
            rounds.append([peer, *(fastest(call, once) for call in calls)])
        peer, batched, single = map(min, zip(*rounds, strict=True))
        baseline = evidence(design, targets, alpha)
        lead = evidence(design, targets, result.alpha) - baseline
        rows.append(
            [str(workload), f"{peer * milliseconds:.2f}"]
            + [f"{ours * milliseconds:.3f} ({peer / ours:.1f}x)" for ours in (batched, single)]
            + [f"{lead.mean():+.2f} ± {lead.std() / len(lead) ** 0.5:.2f}"]
            + [f"{result.kept.sum(1).double().mean():.1f}"]
            + floor(result, design)
        )
        # It is slow, and it cannot take a kernel whose mean is negative.
        few = (design.mean((1, 2)) > 0).nonzero()[:3, 0]
        seconds, alpha = solver_peers.sklearn_rvm(design[few], targets[few], options.clock)
        lead = evidence(design[few], targets[few], alpha) - baseline[few]
        ours = fastest(partial(fit, design[few], targets[few]), options)
        cells = f"{1e3 * seconds / len(few):.0f}", f"{seconds / ours:.0f}x", f"{lead.mean():+.2f}"
        slow_rows.append([str(workload), *cells])
    header = ["episodes", "fastrvm", "ours, one call", "ours, a call each", "nats", "kept", *FLOOR]
    print_table(f"One thread, ms an episode, over {options.episodes} episodes", header, rows)
    header = ["episodes", "sklearn-rvm ms", "ours is faster by", "its nats"]
    print_table("sklearn-rvm, over 3 episodes", header, slow_rows)


def threads(options: argparse.Namespace) -> None:
    rows, wall = [], argparse.Namespace(clock=time.perf_counter, repeats=1)
    for workload in workloads(options.features):
        design, targets = workload.kernels(options.batch)
        seconds: dict[int, list[float]] = {2: [], 1: []}
        for count in (2, 1) * options.repeats:  # In turns, as the peers are timed.
            torch.set_num_threads(count)
            seconds[count].append(fastest(partial(fit, design, targets), wall))
        two, one = (1e3 * min(each) / len(design) for each in seconds.values())
        cells = f"{one:.3f}", f"{two:.3f}", f"{one / two:.2f}x"
        rows.append([str(workload), *cells, *floor(fit(design, targets), design)])
    header = ["episodes", "one thread", "two threads", "speed-up", *FLOOR]
    print_table(f"Threads, ms an episode, {options.batch} episodes in one call", header, rows)


def measure_large(tasks: int, shots: int, options: argparse.Namespace) -> list[str]:
    torch.set_num_threads(2)
    settings = {"shared": True, "max_vectors": 50, "intercept": True}
    small, targets = overlapping_classes(1, 5, 20, 8)
    fit((small, small), targets, **settings)
    features, targets = overlapping_classes(tasks, 5, shots, 384)
    before, start = memory("VmRSS"), options.clock()
    result = fit((features, features), targets, **settings)
    seconds, extra = options.clock() - start, memory("VmHWM") - before
    cells = f"{tasks} of {5 * shots:,} items", f"{seconds:.2f}", f"{extra / 1e6:.0f}"
    return [*cells, f"{result.steps.double().mean():.0f}", *floor(result, features, shared=True)]


def scale(options: argparse.Namespace) -> None:
    sizes = [(1, 200), (1, 2000), (60, 50), (options.batch, 50)]
    rows = [in_new_process(measure_large, tasks, shots, options) for tasks, shots in sizes]
    header = ["episodes", "seconds", "MB above the inputs", "steps", *FLOOR]
    print_table("5 ways, 384 Gaussian features, at most 50 vectors, two threads", header, rows)


def measure_start() -> list[str]:
    from numba.core.event import install_recorder

    features, targets = overlapping_classes(1, 5, 15, 64)
    start = time.perf_counter()
    with install_recorder("numba:run_pass") as recorder:
        fit((features, features), targets)
    return [f"{time.perf_counter() - start:.2f}", str(len(recorder.buffer) // 2)]


def start(options: argparse.Namespace) -> None:
    rows = [[name, *in_new_process(measure_start)] for name in ("first", "second")]
    print_table("The first call in a new process", ["process", "seconds", "compiler passes"], rows)


SECTIONS = {section.__name__: section for section in (start, peers, threads, scale)}
SECTIONS |= solver_large.SECTIONS


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default all")
    parser.add_argument("--features", type=Path, help="a folder of exported features")
    parser.add_argument("--episodes", type=int, default=200, help="episodes against the peers")
    parser.add_argument("--batch", type=int, default=600, help="episodes in a large call")
    parser.add_argument("--repeats", type=int, default=3, help="runs, of which the fastest counts")
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count CPU time instead of wall time, for a busy machine",
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    if options.features and not any(options.features.glob("*.safetensors")):
        parser.error(f"{options.features} holds no features; write them with export_features.py")
    with threadpool_limits(1, user_api="blas"):
        for name in options.sections or SECTIONS:
            torch.set_num_threads(1)
            SECTIONS[name](options)


if __name__ == "__main__":
    main()
