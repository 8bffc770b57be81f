from collections import Counter
from pathlib import Path

import pytest
import yaml

from sdkt_plugin import load_run, run_bench

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("flags", [(), ("--storage", "bucket")], ids=["in place", "copied"])
def test_trials_that_differ_only_at_test_time_train_once_and_each_have_a_run(new_bench, flags):
    bench = new_bench()
    space = {"strategy": {"grid": ["rvm-shared"]}, "max_vectors": {"grid": [2, 3, 9]}}
    printed = bench.probe_sweep("--no-tracking", *flags, space=space).json()
    assert [trial["status"] for trial in printed["trials"]] == ["finished"] * 3
    assert Counter(bench.lines("steps.log")) == {f"a-{step}": 1 for step in range(1, 7)}
    assert len({trial["support_vectors"] for trial in printed["trials"]}) == 3
    for trial in (trial for trial in printed["trials"] if trial["pareto"]):
        folder = Path(printed["sweep_dir"], trial["trial"])
        stored = yaml.safe_load((folder / "config.json").read_text())
        assert stored["config"]["strategy_settings"]["max_vectors"] == trial["point"]["max_vectors"]
        assert (stored["training"]["strategy"], len(list(folder.glob("results/*")))) == (None, 1)


def test_a_bench_on_ray_gives_the_table_that_it_gives_here(new_bench, tmp_path):
    bench, config = new_bench(), {"backbone": "mlp", "steps": 4, "episodes": 5, "val_episodes": 3}
    content = {"methods": ["dkt", "r2d2"], "train": "digits", "seeds": 1, "config": config}
    content |= {"protocols": [{"shots": 1}, {"shots": 4}], "resources": {"cpus": 1}}
    (bench.path / "mine.yaml").write_text(yaml.safe_dump(content))
    flags = ["--address", "local", "--storage", "bucket", "--no-tracking", "--json"]
    cells = bench.start("-m", "sdkt_plugin", "bench", "mine.yaml", *flags).json()["cells"]
    here = run_bench(content, tmp_path).cells
    assert [cell["nll"] for cell in cells] == pytest.approx([cell.result.nll for cell in here])
    assert load_run(cells[0]["run_dirs"][0]).config.method == "dkt"
    assert run_bench(content, bench.path / "runs", dry_run=True).work == []
    assert set(bench.lines("hosts.log")) == {"loopback"}
