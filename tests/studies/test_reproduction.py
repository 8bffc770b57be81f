from dataclasses import replace

import pytest

from sdkt_plugin import SdktError, configure
from sdkt_plugin.records.run_folder import RunFolder
from sdkt_plugin.studies import reproduction


def test_the_full_plan_has_every_method_at_three_seeds_and_cuts_nothing():
    plan = reproduction.plan("cub", {})
    assert {(c.ways, c.shots, c.steps) for c in plan.configs} == {(2, 50, 40_000)}
    assert [c.seed for c in plan.configs if c.method == "dkt"] == [0, 1, 2]
    assert {c.method for c in plan.configs} >= reproduction.PUBLISHED["cub"].keys()
    literal, ours = (c for c in plan.configs if c.method == "sparse-dkt" and c.seed == 0)
    assert (literal.preset, literal.settings["kernel"], ours.preset) == ("paper", "linear", None)
    assert plan.cuts == []


def test_a_quick_plan_says_what_it_cut():
    cuts = reproduction.plan("miniimagenet", {}, quick=True).cuts
    assert {"seeds: 1 of 3", "steps: 1000 instead of 40000", "image_size: 32 instead of 84"} < {
        *cuts
    }
    assert "episodes: 60 instead of 600 for maml" in cuts


def test_a_preset_gives_every_method_the_same_first_stage_and_says_what_it_cut():
    plan = reproduction.plan("miniimagenet", {"preset": "cpu"})
    assert [c.method for c in plan.configs] == [*reproduction.METHODS] * 3
    assert len({config.stages()[0] for config in plan.configs}) == 1
    assert (
        configure(method="sparse-dkt-shared", dataset="miniimagenet", preset="cpu") in plan.configs
    )
    assert any(cut.startswith("episodes: ") and cut.endswith("for maml") for cut in plan.cuts)
    for values, quick, cause in (
        ({"preset": "paper"}, False, "is none"),
        ({"preset": "cpu"}, True, "leave one"),
    ):
        with pytest.raises(SdktError, match=cause):
            reproduction.plan("miniimagenet", values, quick=quick)


def test_differences_are_paired_by_seed_and_episode(trained_run):
    def result(method, seed, accuracies):
        stored = RunFolder(trained_run).own_result()
        mean, curves = sum(accuracies) / len(accuracies), {"per_episode": accuracies}
        return replace(stored, method=method, seed=seed, accuracy=mean, curves=curves)

    ours = [result("sparse-dkt", 0, [0.2, 0.8, 0.5]), result("sparse-dkt", 1, [0.4, 0.6, 0.5])]
    theirs = [result("dkt", 1, [0.5, 0.7]), result("dkt", 0, [0.3, 0.9])]
    reference, row = reproduction.summarise("omniglot", ours + theirs)
    assert (reference.difference, reference.published_vectors_per_head) == (None, 6)
    assert (row.difference, row.difference_ci95) == pytest.approx((0.1, 0), abs=1e-6)
    assert (row.accuracy, row.published_accuracy) == pytest.approx((0.6, 0.9952))


def test_reproduce_prints_ours_beside_the_paper_and_repeats_no_finished_run(sdkt, tiny_omniglot):
    flags = ["omniglot", "--data-root", tiny_omniglot, "--quick", "--steps", 2, "--episodes", 3]
    flags += ["--set", "val_episodes=2", "--set", "train_ways=5", "--no-tracking"]
    (first,) = sdkt("reproduce", *flags, "--method", "dkt", "--json").json["results"]
    flags += ["--method", "dkt", "--method", "sparse-dkt"]
    again = sdkt("reproduce", *flags, "--json").json
    assert again["results"][0] == first
    assert [row["method"] for row in again["table"]] == ["dkt", "sparse-dkt (paper)", "sparse-dkt"]
    printed = sdkt("reproduce", *flags).out
    assert "99.52 ± 0.21" in printed
    assert "steps: 2 instead of 4000" in printed


def test_a_reproduction_is_a_parent_run(sdkt, tiny_omniglot, uri, mlflow_runs):
    flags = ["--data-root", tiny_omniglot, "--steps", 0, "--episodes", 2, "--set", "val_episodes=2"]
    assert sdkt("reproduce", "omniglot", "--method", "protonet", "--seeds", 2, *flags).status == 0
    *children, parent = mlflow_runs(uri)[1]
    assert parent.info.run_name == "reproduction of omniglot"
    assert [run.data.tags["mlflow.parentRunId"] for run in children] == [parent.info.run_id] * 2
