import json
import shutil
from pathlib import Path

import pytest
import yaml

from sdkt_plugin import SdktError, evaluate, run_bench
from sdkt_plugin.config.bench_spec import load_bench, parse_bench, shipped_benches
from sdkt_plugin.data.digits import Digits
from sdkt_plugin.records.run_folder import RunFolder
from sdkt_plugin.studies.bench.plan import Plan

CONFIG = {"steps": 3, "episodes": 6, "val_episodes": 3, "shots": 5}
BENCH = {
    "methods": ["r2d2", "sparse-dkt-shared"],
    "train": "digits",
    "protocols": [{"ways": 3, "shots": 1}, {"ways": 3, "shots": 6}],
    "seeds": 2,
    "config": CONFIG,
}


def written(path="mine.yaml", **changes):
    Path(path).write_text(yaml.safe_dump(BENCH | changes))
    return path


def counts(outcome):
    return sum(bool(w["steps"]) for w in outcome.work), sum(len(w["tests"]) for w in outcome.work)


def planned(**changes):
    return Plan(parse_bench(BENCH | changes))


def test_a_bench_trains_once_a_seed_and_tests_every_cell_on_the_same_episodes(
    sdkt, pictures, tmp_path
):
    folder = pictures(tmp_path / "beside/shapes")
    source = written("beside/mine.yaml", test=["digits", "shapes"])
    listed = sdkt("bench", source, "--dry-run").out
    assert listed.endswith("Trainings to do: 4. Tests to do: 16.\n")
    assert not Path("runs").exists()

    printed = sdkt("bench", source, "--no-tracking", "--json").json
    keys = ("method", "trained_on", "dataset", "ways", "shots", "seeds", "classes")
    assert [tuple(cell[key] for key in keys) for cell in printed["cells"]] == [
        (method, "digits", dataset, 3, shots, 2, classes)
        for method in BENCH["methods"]
        for dataset, classes in (("digits", 3), (str(folder), 10))
        for shots in (1, 6)
    ]
    assert len(list(Path("runs").glob("*/weights.safetensors"))) == 4
    assert all(Path(file).stat().st_size for file in printed["files"])
    assert {Path(file).suffix for file in printed["files"]} == {".csv", ".md", ".tex", ".png"}
    cell = printed["cells"][5]
    alone = [evaluate(run, {"shots": 6, "seed": 0}) for run in cell["run_dirs"]]
    assert [result.train_seed for result in alone] == [0, 1]
    assert cell["accuracy"] == pytest.approx((alone[0].accuracy + alone[1].accuracy) / 2)
    assert cell["support_vectors"] < 18
    assert sdkt("bench", source, "--no-tracking", "--json").json == printed | {"work": []}
    assert "shapes, 3-way 6-shot" in sdkt("bench", source, "--no-tracking").out


def test_extending_a_bench_does_only_the_missing_work(tmp_path, pictures):
    folder = pictures(tmp_path / "shapes", classes=3)
    bench = BENCH | {"methods": ["dkt"], "seeds": 1, "test": ["digits", str(folder)]}
    assert counts(run_bench(bench, tmp_path)) == (1, 4)

    def missing(**changes):
        return counts(run_bench(bench | changes, tmp_path, dry_run=True))

    assert missing() == missing(config=CONFIG | {"device": "cpu"}) == (0, 0)
    assert missing(seeds=2) == missing(methods=["dkt", "r2d2"]) == (1, 4)
    assert missing(protocols=[{"ways": 3, "shots": 1}, {"ways": 2}]) == (0, 2)
    assert missing(config=CONFIG | {"episodes": 7}) == (0, 4)
    assert missing(config=CONFIG | {"steps": 4}) == (1, 4)
    for entry, trainings in (
        ({"strategy": "tim", "settings": {"inner_lr": 0.01}}, 0),
        ({"noise": 1}, 0),
        ({"noise": 1, "share_training": False}, 1),
        ({"lr": 0.01}, 1),
    ):
        assert missing(methods=["dkt", {"method": "dkt", **entry}]) == (trainings, 4)
    pictures(folder, classes=4)
    assert missing() == (0, 2)


def test_a_bench_takes_up_a_run_of_sdkt_run(trained_run, tmp_path, quick):
    copy = RunFolder(shutil.copytree(trained_run, tmp_path / trained_run.name))
    bench = {"methods": "sparse-dkt-shared", "train": "digits", "seeds": 1, "config": quick}
    outcome = run_bench(bench, tmp_path)
    assert (outcome.work, outcome.results[0].id) == ([], copy.own_result().id)


def test_a_row_that_fails_costs_the_others_nothing(sdkt):
    rows = [{"method": "protonet", "lr": 1e30, "label": "wild"}, "protonet"]
    finished = sdkt("bench", written(methods=rows, seeds=1), "--no-tracking", "--json")
    printed = json.loads(finished.out)
    assert (finished.status, {cell["method"] for cell in printed["cells"]}) == (1, {"protonet"})
    assert [failure["method"] for failure in printed["failures"]] == ["wild"] * 2


def test_all_rows_of_a_folder_that_one_trains_on_are_tested_on_its_held_out_classes(
    pictures, tmp_path
):
    rows = ["protonet", {"method": "protonet", "steps": 0}]
    folder, config = str(pictures(tmp_path / "shapes")), CONFIG | {"image_size": 16}
    outcome = run_bench({"methods": rows, "test": folder, "seeds": 1, "config": config}, tmp_path)
    assert [cell.result.classes for cell in outcome.cells] == [2, 2]
    assert [cell.result.trained_on for cell in outcome.cells] == [folder, None]


def test_regression_ranks_by_the_lowest_error(tmp_path):
    bench = {"methods": ["dkt", {"method": "dkt", "noise": 1e3}], "train": "sinusoid", "seeds": 1}
    cells = run_bench(bench | {"config": CONFIG | {"shots": 20, "episodes": 30}}, tmp_path).cells
    assert cells[0].gap_to_best is None
    assert cells[1].gap_to_best.mean > 0
    assert cells[0].result.mse < cells[1].result.mse


def test_what_the_data_cannot_give_is_refused_before_any_training(sdkt):
    source = written(protocols=[{"shots": 1}, {"ways": 4}])
    finished = sdkt("bench", source, "--no-tracking")
    assert (finished.status, "4 ways need more classes" in finished.err) == (2, True)
    assert not list(Path().glob("runs/*/config.json"))


def test_maml_gets_outputs_for_the_widest_protocol():
    tests = planned(methods=["maml", "dkt"], protocols=[{"ways": 2}, {"ways": 7}]).tests
    assert {(test.entry.name, test.training.ways) for test in tests} == {("maml", 7), ("dkt", 3)}


def test_flags_outrank_the_file_wherever_it_sets_a_key():
    spec = parse_bench(BENCH | {"methods": [{"method": "dkt", "lr": 0.1, "label": "a"}, "r2d2"]})
    values = {"method": ["dkt", "maml"], "dkt.lr": 0.2, "shots": 9, "seed": 5}
    tests = Plan(spec.pinned(values, seeds=1)).tests
    assert [(t.entry.name, t.training.lr, t.config.shots, t.config.seed) for t in tests] == [
        ("a", 0.2, 9, 5),
        ("maml", 1e-3, 9, 5),
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"methods": ["r2d3"]}, "methods, entry 1: unknown method 'r2d3'; did you mean 'r2d2'"),
        ({"methods": ["dkt", "dkt"]}, "'dkt' 2 times"),
        ({"methods": [{"label": "a"}]}, "neither a method nor predictions"),
        ({"methods": [{"method": "dkt", "price": 1}]}, "'price' is not a key"),
        ({"methods": [{"method": "dkt", "shots": 1}]}, "same for all methods"),
        ({"protocols": [{"shot": 1}]}, "did you mean 'shots'"),
        ({"protocols": [5]}, "protocols, entry 1: an entry holds no mapping"),
        ({"protocol": []}, "did you mean 'protocols'"),
        ({"config": {"step": 1}}, "config.step is not a key"),
        ({"config": {"dataset": "cub"}}, "set it under train and test"),
        ({"config": {"preset": "papr"}}, "unknown preset"),
        ({"test": "nowhere"}, "neither a dataset nor a folder"),
        ({"test": "sinusoid", "protocols": []}, "between classification and regression"),
        ({"train": None}, "names no dataset"),
        ({"seeds": 0}, "cannot be counted"),
        ({"seeds": 10**12}, "cannot be counted"),
        ({"seeds": [1, 1]}, "repeats a number"),
    ],
)
def test_a_mistake_in_the_file_is_named(changes, cause):
    with pytest.raises(SdktError, match=cause):
        planned(**changes)


@pytest.mark.parametrize("name", shipped_benches())
def test_a_shipped_bench_can_be_planned(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("miniimagenet-val", "cub20", "rsscn7", "trashnet", "sign-digits"):
        Path(folder).mkdir()
    plan = Plan(load_bench(name).pinned({}, seeds=1))
    rows = {name for test in plan.tests for name in (test.entry.name, test.entry.method)}
    assert len(plan.tests) == len(plan.columns) * len(plan.spec.methods)
    assert all(column.published.keys() <= rows for column in plan.columns)


def test_what_a_folder_offers_now_decides_whether_a_test_is_reused(tmp_path, pictures):
    folder = pictures(tmp_path / "shapes")
    bench = BENCH | {"methods": ["protonet"], "seeds": 1, "test": str(folder)}
    bench |= {"protocols": [{"ways": 2, "shots": 2}], "config": CONFIG | {"image_size": 16}}
    both = bench | {"train": ["digits", {"dataset": str(folder), "queries": 2, "train_queries": 2}]}
    assert [cell.result.classes for cell in run_bench(both, tmp_path).cells] == [2, 2]
    assert [cell.result.classes for cell in run_bench(bench, tmp_path).cells] == [10]
    path = min(folder.rglob("*.png"))
    path.touch()
    assert counts(run_bench(bench, tmp_path, dry_run=True)) == (0, 0)
    path.write_bytes(path.read_bytes()[::-1])
    assert counts(run_bench(bench, tmp_path, dry_run=True)) == (0, 1)


def test_a_protocol_s_flags_leave_the_trainings_as_they_are():
    spec = parse_bench(BENCH)
    pinned = Plan(spec.pinned({"shots": 4, "queries": 2, "episode_sampler": "unbalanced-queries"}))
    assert pinned.tests[0].training == Plan(spec).tests[0].training
    assert {(test.config.shots, test.config.queries) for test in pinned.tests} == {(4, 2)}


def test_a_piece_of_a_bench_takes_the_flags_of_the_whole():
    spec = parse_bench(BENCH)
    flags = {"r2d2.episodes": 4, "sparse-dkt-shared.max_vectors": 5}
    whole = [test.config for test in Plan(spec.pinned(flags)).tests]
    piece = [test.config for test in Plan(spec.pinned(flags | {"method": "r2d2"})).tests]
    assert piece == [config for config in whole if config.method == "r2d2"] != []
    with pytest.raises(SdktError, match=r"maml\.episodes"):
        Plan(spec.pinned({"maml.episodes": 4, "method": "r2d2"}))


def test_no_protocol_or_published_figure_is_dropped_silently():
    assert len(planned(protocols=[{"episode_seed": 1}, {"episode_seed": 2}]).columns) == 2
    with pytest.raises(SdktError, match="did you mean 'r2d2'"):
        planned(protocols=[{"published": {"r2d3": {"accuracy": 50}}}])
    with pytest.raises(SdktError, match="names no dataset"):
        planned(test=[{"dataset": {"name": "digits"}}])


def test_the_preset_of_the_training_set_is_tested_on_a_set_that_lacks_it(
    tmp_path, pictures, monkeypatch
):
    monkeypatch.setattr(Digits, "presets", {"brief": {"steps": 2}})
    config = {"preset": "brief", "episodes": 4, "val_episodes": 3, "shots": 5}
    bench = BENCH | {"methods": ["protonet"], "seeds": 1, "config": config}
    outcome = run_bench(bench | {"test": str(pictures(tmp_path / "shapes"))}, tmp_path / "runs")
    assert not outcome.failures
    assert [(work["steps"], len(work["tests"])) for work in outcome.work] == [(2, 2)]
