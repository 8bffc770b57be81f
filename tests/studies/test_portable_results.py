"""A bench's results are exported, merged, shown and continued without their run folders."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from sdkt_plugin import BenchResults, SdktError, SdktWarning, export_results, run_bench
from sdkt_plugin.reports import files

FIXTURE = Path(__file__).parents[1] / "fixtures" / "bench-results-v1.json"
CONFIG = {"steps": 1, "episodes": 4, "val_episodes": 2, "image_size": 16, "ways": 2, "shots": 2}
CONFIG |= {"queries": 3, "train_ways": 2, "train_shots": 2, "train_queries": 2}
BENCH = {"methods": ["protonet", "r2d2"], "train": "shapes", "seeds": 2, "config": CONFIG}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(files, "plot_panels", lambda path, *_: path.write_text(""))


def edited(path, change):
    """Write a copy of the fixture after `change` has altered its content."""
    content = json.loads(FIXTURE.read_text())
    change(content)
    path.write_text(json.dumps(content))
    return path


def test_pieces_from_two_machines_make_the_table_of_one(sdkt, pictures, tmp_path):
    for machine in ("laptop", "server"):
        pictures(tmp_path / machine / "shapes")
        (tmp_path / machine / "mine.yaml").write_text(yaml.safe_dump(BENCH))

    def bench(machine, *flags):
        place = [f"{machine}/mine.yaml", "--out", f"{machine}/runs"]
        return sdkt("bench", *place, "--no-tracking", "--json", *flags)

    (r2d2,) = bench("laptop", "--method", "r2d2").json["cells"]
    sdkt("results", "export", "laptop/mine.yaml", "a.json", "--out", "laptop/runs")
    bench("server", "--method", "protonet", "--seeds", 1, "--results", "b.json")
    assert sdkt("results", "merge", "a.json", "b.json", "--out", "all.json").status == 0
    before = Path("all.json").read_text().splitlines()

    finished = bench("server", "--results", "all.json").json
    assert [(work["method"], work["seed"]) for work in finished["work"]] == [("protonet", 1)]
    assert finished["cells"][1]["accuracy_ci95"] == pytest.approx(r2d2["accuracy_ci95"])
    after = Path("all.json").read_text()
    assert len(set(after.splitlines()) - set(before)) == 1, "a new test is one new line"
    assert not any(name in after for name in (str(tmp_path), "laptop", "server"))

    other_settings = bench("server", "--results", "all.json", "--set", "lr=0.5")
    assert (other_settings.status, "lr is 0.001 and 0.5" in other_settings.err) == (2, True)
    pictures(tmp_path / "laptop/shapes", classes=11)
    assert "labels or groups of the dataset differ" in bench("laptop", "--results", "all.json").err
    assert Path("all.json").read_text() == after

    for machine in ("laptop", "server"):
        shutil.rmtree(machine)
    shown = sdkt("results", "show", "all.json", "--json").json["cells"]
    for name in ("method", "seeds", "accuracy", "accuracy_ci95", "difference", "p_value", "nll"):
        assert [cell[name] for cell in shown] == pytest.approx([c[name] for c in finished["cells"]])


def test_real_valued_scores_survive_and_a_longer_test_replaces_a_shorter(tmp_path):
    def bench(episodes):
        config = {"steps": 0, "shots": 5, "episodes": episodes, "val_episodes": 2}
        return {"methods": "dkt", "train": "sinusoid", "seeds": 1, "config": config}

    path = tmp_path / "results.json"
    with pytest.raises(SdktError, match="holds no result"):
        export_results(bench(3), path, tmp_path)
    run_bench(bench(3), tmp_path, results=path)
    (measured,) = run_bench(bench(5), tmp_path, results=path).cells
    (stored,) = BenchResults.read(path).cells()
    assert stored.scores[0] == pytest.approx(measured.scores[0], rel=1e-6)
    assert run_bench(bench(4), tmp_path / "empty", results=path, dry_run=True).work == []


def test_format_1_opens_without_its_plugin_and_is_written_back_whole(tmp_path):
    results = BenchResults.read(FIXTURE)
    ours, plugin = results.cells()
    assert (ours.method, plugin.method, plugin.result.seeds) == ("protonet", "no-such-plugin", 2)
    assert (ours.result.accuracy, ours.published.accuracy) == (pytest.approx(0.625), 60)
    assert plugin.gap_to_reference.mean == pytest.approx(0.125)
    assert "75.00" in results.table("latex")
    results.write(tmp_path / "copy.json")
    assert BenchResults.read(tmp_path / "copy.json", FIXTURE).table("csv") == results.table("csv")
    with pytest.raises(SdktError, match="already exists"):
        results.write(tmp_path / "copy.json")


def test_format_3_says_how_a_published_figure_differs():
    results = BenchResults.read(FIXTURE.with_stem("bench-results-v3"))
    assert "60.00 ± 1.50 (larger images)" in results.table()
    assert "larger images" not in BenchResults.read(FIXTURE).table()


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("result", {"split": "val"}, "on the val split"),
        ("result", {"data_stamp": "other"}, "of the dataset differ"),
        ("result", {"classes": 9}, "on 9 classes"),
        ("config", {"episode_seed": 1}, "episode_seed is 0 and 1"),
        ("config", {"settings": {"noise": 2}}, "settings.noise is None and 2"),
        ("training", {"data_stamp": "other"}, "of the training set differ"),
        ("training", {"origin_id": "other"}, "started from different runs"),
    ],
)
def test_what_must_not_be_pooled_is_not_merged(part, change, cause, tmp_path):
    def alter(content):
        content["tests"] = [test] = content["tests"][-1:]
        parts = test | {"training": content["trainings"][test["training"]]}
        parts[part].update(change)

    with pytest.raises(SdktError, match=cause):
        BenchResults.read(FIXTURE, edited(tmp_path / "other.json", alter))


def test_a_repeated_test_counts_once_and_a_row_can_be_dropped(sdkt, tmp_path):
    other = edited(tmp_path / "b.json", lambda c: c["tests"][0]["result"].update(accuracy=0.1))
    with pytest.warns(SdktWarning, match="measured twice"):
        assert BenchResults.read(FIXTURE, other).table() == BenchResults.read(FIXTURE).table()
    assert "already exists" in sdkt("results", "merge", FIXTURE, "--out", other).err
    sdkt("results", "merge", other, "--drop", "proto*", "--out", other)
    assert [cell.method for cell in BenchResults.read(other).cells()] == ["no-such-plugin"]
    assert "did you mean 'protonet'" in sdkt("results", "show", FIXTURE, "--row", "protnet").err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content.update(format_version=999), "upgrade sdkt-plugin"),
        (lambda content: content.pop("columns"), "is damaged"),
        (lambda content: content["trainings"].clear(), "is not listed"),
        (lambda content: content["tests"][0]["result"].pop("accuracy"), "has no score"),
        (lambda content: content["tests"][0].update(out_of=0), "is damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(change, cause, tmp_path):
    with pytest.raises(SdktError, match=f"broken.json.*{cause}"):
        BenchResults.read(edited(tmp_path / "broken.json", change))
