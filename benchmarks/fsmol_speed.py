"""The processor time of one episode of every FS-Mol test assay, once their features are computed.

    python benchmarks/fsmol_speed.py RUN_DIR...

An episode has 64 molecules. The time covers drawing it, adapting, and predicting all its queries.
The run's own head takes turns with `rvm-adapted` and the exact GP, on the same features.
"""

import sys
import time
from pathlib import Path

from solver_measures import print_table

from sdkt_plugin import Method, registry
from sdkt_plugin.engine.evaluation import Tester

REPEATS = 3
RIVALS = ("rvm-adapted", "gp")


def measure(run_dir: Path) -> list[str]:
    tester = Tester.open(run_dir, {"support": 64, "device": "cpu"})
    config = tester.config
    protocol = tester.splits.protocol(config, "test")
    with tester.evaluator("test", config) as predict:

        def seconds(method: Method) -> float:
            started = time.process_time()
            predict(method, protocol, config.test_seed, config.episodes, draws=1)
            return time.process_time() - started

        own = tester.run.method
        seconds(own)  # This computes the features, and loads the compiled solver.
        methods = [own, *(own.under(registry.strategies.load(name)()) for name in RIVALS)]
        rounds = [[seconds(method) for method in methods] for _ in range(REPEATS)]
    return [config.method, *(f"{min(times):.2f}" for times in zip(*rounds, strict=True))]


if __name__ == "__main__":
    rows = [measure(Path(run_dir)) for run_dir in sys.argv[1:]]
    print_table("Seconds for all test assays of FS-Mol", ["method", "its own", *RIVALS], rows)
