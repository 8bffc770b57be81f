"""`sdkt run` and `sdkt eval`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sdkt_plugin.cli import options
from sdkt_plugin.cli.output import print_results

app = typer.Typer()

_DEFAULT_METHODS = ["sparse-dkt", "sparse-dkt-shared", "dkt"]


@app.command()
def run(
    methods: options.Methods = None,
    strategy: options.Strategy = None,
    dataset: options.Dataset = None,
    data_root: options.DataRoot = None,
    backbone: options.Backbone = None,
    ways: options.Ways = None,
    shots: options.Shots = None,
    queries: options.Queries = None,
    steps: options.Steps = None,
    episodes: options.Episodes = None,
    seed: options.Seed = None,
    device: options.Device = None,
    out: options.Out = Path("runs"),
    resume: Annotated[bool, typer.Option(help="Go on with an interrupted, equal run.")] = True,
    tracking_uri: options.TrackingUri = None,
    no_tracking: options.NoTracking = False,
    config_file: options.ConfigFile = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Meta-train, meta-test, log, and print accuracy against support vectors."""
    from sdkt_plugin.config import configure_each
    from sdkt_plugin.experiment import Experiment

    values = options.gather(
        config_file,
        assignments,
        method=methods or None,
        strategy=strategy,
        dataset=dataset,
        data_root=data_root,
        backbone=backbone,
        ways=ways,
        shots=shots,
        queries=queries,
        steps=steps,
        episodes=episodes,
        seed=seed,
        device=device,
    )
    chosen = values.pop("method", None) or _DEFAULT_METHODS
    configs = configure_each(chosen if isinstance(chosen, list) else [chosen], values)
    # Every method is checked against the data before the first one trains.
    experiments = [Experiment(config) for config in configs]
    results = []
    while experiments:
        results.append(experiments.pop(0).run(out, resume=resume))
    print_results(results, as_json)


@app.command("eval")
def evaluate(
    run_dir: options.RunDir,
    strategy: options.Strategy = None,
    dataset: options.Dataset = None,
    data_root: options.DataRoot = None,
    ways: options.Ways = None,
    shots: options.Shots = None,
    queries: options.Queries = None,
    episodes: options.Episodes = None,
    seed: options.Seed = None,
    device: options.Device = None,
    split: Annotated[Literal["val", "test"], typer.Option(help="The classes to test on.")] = "test",
    tracking_uri: options.TrackingUri = None,
    no_tracking: options.NoTracking = False,
    config_file: options.ConfigFile = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Test a trained run again: under another strategy, protocol or dataset."""
    from sdkt_plugin import experiment

    changes = options.gather(
        config_file,
        assignments,
        strategy=strategy,
        dataset=dataset,
        data_root=data_root,
        ways=ways,
        shots=shots,
        queries=queries,
        episodes=episodes,
        seed=seed,
        device=device,
    )
    result = experiment.evaluate(run_dir, changes, split=split)
    print_results([result], as_json)
