"""A frontier computes only the points that its run's folder lacks."""

import shutil

import pytest

from sdkt_plugin import configure, evaluate, registry, run
from sdkt_plugin.engine.evaluation import WARM_STARTED, Tester
from sdkt_plugin.studies import frontier

CHANGES = {"episodes": 4, "val_episodes": 2, "tune": False}


@pytest.fixture
def run_dir(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "run")


@pytest.fixture
def trace(run_dir, monkeypatch):
    """Trace a frontier, and return its results and the strategy and budget of each test made."""
    monkeypatch.setattr(frontier, "_write_files", lambda *_: [])
    measure = Tester.measure

    def traced(strategies, budgets, *, stop_after=None, changes=(), **options):
        made = []

        def watched(tester, config, split):
            if len(made) == stop_after:
                raise KeyboardInterrupt
            made.append((config.strategy, config.strategy_settings.get("max_vectors")))
            return measure(tester, config, split)

        with monkeypatch.context() as patch:
            patch.setattr(Tester, "measure", watched)
            found = frontier.trace_frontier(
                run_dir, CHANGES | dict(changes), strategies=strategies, budgets=budgets, **options
            )
        return found.results, made

    return traced


def test_a_repeated_or_extended_frontier_computes_only_what_is_missing(trace):
    first, made = trace(["gp", "k-medoids"], [3, 6])
    assert made == [("gp", None), ("k-medoids", 3), ("k-medoids", 6)]
    again, made = trace(["gp", "k-medoids"], [3, 6])
    assert (made, [result.id for result in again]) == ([], [result.id for result in first])
    assert trace(["gp", "k-medoids"], [3, 4, 6])[1] == [("k-medoids", 4)]
    assert trace(["gp"], [3], changes={"episodes": 5})[1] == [("gp", None)]
    assert trace(["gp"], [3], split="val", changes={"ways": 2})[1] == [("gp", None)]
    assert trace(["gp"], [3], resume=False)[1] == [("gp", None)]


def test_an_interrupted_frontier_ends_with_the_results_of_a_whole_one(trace, run_dir):
    strategies, budgets = ["gp", "rvm-shared", "k-medoids"], [3, 6]
    with pytest.raises(KeyboardInterrupt):
        trace(strategies, budgets, stop_after=2)
    resumed, made = trace(strategies, budgets)
    # The fits at 3 vectors are made again, since those at 6 go on from them.
    assert made == [("rvm-shared", 3), ("rvm-shared", 6), ("k-medoids", 3), ("k-medoids", 6)]
    assert WARM_STARTED in resumed[2].notes
    assert len(list(run_dir.glob("results/*.json"))) == 1 + len(resumed)
    assert trace(strategies, budgets)[1] == []
    whole, _ = trace(strategies, budgets, resume=False)
    assert [result.nll for result in resumed] == [result.nll for result in whole]


def test_a_point_is_taken_up_only_if_it_had_the_same_budgets_before_it(trace, run_dir):
    evaluate(run_dir, CHANGES | {"strategy": "rvm-shared", "max_vectors": 9})
    assert trace(["rvm-shared"], [9])[1] == []
    assert trace(["rvm-shared"], [3, 9])[1] == [("rvm-shared", 3), ("rvm-shared", 9)]
    assert trace(["rvm-shared"], [3, 6])[1] == [("rvm-shared", 3), ("rvm-shared", 6)]
    assert trace(["rvm-shared"], [6])[1] == [("rvm-shared", 6)]
    assert trace(["rvm-shared"], [6, 9])[1] == [("rvm-shared", 6), ("rvm-shared", 9)]


def test_a_damaged_earlier_result_is_named_and_does_not_stop_a_frontier(trace, run_dir, capsys):
    (run_dir / "results" / "1-test-x.json").write_text("{")
    assert trace(["gp"], [3])[1] == [("gp", None)]
    assert "1-test-x.json is damaged" in capsys.readouterr().err


def test_a_regression_run_has_a_point_for_every_default_strategy_that_predicts_numbers(tmp_path):
    run(configure(CHANGES, dataset="sinusoid", method="dkt", steps=0, shots=8), tmp_path)
    (run_dir,) = tmp_path.glob("sinusoid-*")
    results = frontier.trace_frontier(run_dir, CHANGES, budgets=[3]).results
    suited = [n for n in frontier.DEFAULT_STRATEGIES if registry.strategies.load(n).regression]
    assert "k-medoids-adapted" in suited
    assert {result.strategy for result in results} == set(suited)
