"""What sparsity costs in training and testing. Run it on an idle machine.

python benchmarks/loop.py OMNIGLOT_RUN_DIR... [--device cuda]
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from sdkt_plugin import Protocol, SharedRVM, configure, load_run
from sdkt_plugin.engine.evaluation import Tester
from sdkt_plugin.engine.experiment import Experiment
from sdkt_plugin.engine.predictions import Evaluator
from sdkt_plugin.kernels import Cosine

ROUNDS = 40
TEST_EPISODES = 600


def seconds(work: Callable[..., object], *arguments: object) -> float:
    def settle() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    started = settle()
    work(*arguments)
    return settle() - started


def operations(work: Callable[..., object], *arguments: object) -> int:
    with FlopCounterMode(display=False) as counter:
        work(*arguments)
    return counter.get_total_flops()


def training(run_dir: Path, device: str) -> None:
    """The run's method against DKT, in turns, from the run's encoder and from an untrained one."""
    run = load_run(run_dir)
    for trained in (False, True):
        trainers = {}
        for name in (run.config.method, "dkt"):
            place = {"dataset": run.config.dataset, "data_root": run.config.data_root}
            experiment = Experiment(configure(place, method=name, device=device))
            if trained:
                experiment.method.load_state_dict(run.method.state_dict(), strict=False)
            trainers[name] = experiment.trainer()
        steps: dict[str, list[float]] = {name: [] for name in trainers}
        waits = []
        for step in range(ROUNDS):
            for name, trainer in trainers.items():
                waits.append(seconds(trainer.draw, step))
                steps[name].append(seconds(trainer.step, step, trainer.draw(step)))
        sparse, dense = (median(times) for times in steps.values())
        floor = operations(trainer.step, 0, trainer.draw(0))
        print(
            f"{run.config.method} step, {'trained' if trained else 'untrained'}: "
            f"{1e3 * sparse:.1f} ms, {sparse / dense:.2f} times DKT's {1e3 * dense:.1f} ms "
            f"(floor {floor / 1e9:.1f} GFLOP); data {median(waits) / sparse:.1%} of a step"
        )


def testing(run_dir: Path, device: str) -> None:
    """A whole test, outsiders and metrics included, against embedding the test split once."""
    tester = Tester.open(run_dir, {"device": device})
    method, split = tester.run.method, tester.splits["test"]
    protocol = tester.splits.protocol(tester.config, "test")

    def embed(items: int = len(split.labels)) -> None:
        for chunk in torch.arange(items).split(512):
            method.encode(split.inputs(chunk)[None].to(device))

    def test(episodes: int = TEST_EPISODES) -> None:
        Evaluator(split, tester.device)(method, protocol, 0, episodes, outsiders=True).metrics()

    test(5)
    once, whole = seconds(embed), seconds(test)
    floor = operations(embed, 1) * len(split.labels)
    print(
        f"{tester.config.method}, {TEST_EPISODES} test episodes: {whole:.1f} s, "
        f"{whole / once:.2f} times embedding once, {once:.1f} s "
        f"(floor {floor / 1e9:.0f} GFLOP, {split.items.nbytes / 1e6:.0f} MB)"
    )


def prediction(device: str) -> None:
    torch.manual_seed(0)
    width, queries = 384, torch.randn(1, 2000, 384, device=device)
    for items, budget in ((250, 10), (4000, 10), (4000, 100)):
        task = Protocol(ways=5, shots=items // 5, queries=0)
        labels = torch.arange(task.items, device=device)[None] % task.ways
        features = torch.randn(1, items, width, device=device) + 0.2 * queries[:, labels[0]]
        head = SharedRVM(max_vectors=budget).fit(Cosine(width).to(device), features, labels)
        kept = head.vectors.shape[1]
        taken = median(seconds(head.predict, queries) for _ in range(ROUNDS))
        print(
            f"2,000 queries, {kept} vectors of {items}: {1e3 * taken:.1f} ms "
            f"(floor {2 * 2000 * kept * (width + kept) / 1e6:.0f} MFLOP, "
            f"{queries.nbytes / 1e6:.0f} MB)"
        )


def device_operations() -> None:
    """In a process of its own, since it may need the simulated GPU."""
    script = Path(__file__).with_name("operations.py")
    for name, count in json.loads(subprocess.check_output([sys.executable, script])).items():
        print(f"{name} step: {count:,} device operations")


def start_up() -> None:
    def show_help() -> None:
        command = [sys.executable, "-m", "sdkt_plugin", "--help"]
        subprocess.run(command, check=True, capture_output=True)

    print(f"sdkt --help: {median(seconds(show_help) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dirs", type=Path, nargs="+")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(f"{options.device}, {torch.get_num_threads()} threads")
    for run_dir in options.run_dirs:
        training(run_dir, options.device)
        testing(run_dir, options.device)
    device_operations()
    prediction(options.device)
    start_up()
