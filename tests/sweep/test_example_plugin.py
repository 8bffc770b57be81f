"""The package in examples/plugin, installed by pip and used with no change to this project."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sdkt_plugin
from sdkt_plugin.testing import CHECK_NAMES

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
SWEEP = """
config:
  method: mean-cosine
  strategy: farthest-first
  dataset: stripes
  steps: 4
  episodes: 10
  val_episodes: 10
space:
  scale: {grid: [5, 20]}
default_space: true
search: grid
"""


@pytest.fixture(scope="module")
def bench(new_bench):
    bench = new_bench()
    source, site = shutil.copytree(EXAMPLE, bench.path / "source"), bench.path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index"]
    subprocess.run([*install, "--target", site, source], check=True, capture_output=True)
    bench.env["PYTHONPATH"] += f"{os.pathsep}{site}"
    return bench


def command(bench, line):
    return bench.start("-m", "sdkt_plugin", *line.split(), "--json").json()


def test_its_method_is_30_lines_on_public_names_alone_and_passes_every_check(bench):
    source = (EXAMPLE / "sdkt_example" / "method.py").read_text()
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom)]
    (ours,) = [
        node for node in imports if node.module.split(".")[0] not in ("torch", "dataclasses")
    ]
    assert len(source.splitlines()) <= 30
    assert ours.module == "sdkt_plugin"
    assert {name.name for name in ours.names} <= set(sdkt_plugin.__all__)
    checks = command(bench, "check mean-cosine")["checks"]
    assert [(c["check"], c["status"]) for c in checks] == [(name, "passed") for name in CHECK_NAMES]


def test_its_three_parts_are_listed(bench):
    listed = command(bench, "list")
    theirs = [
        e["name"] for group in listed.values() for e in group if e["package"] == "sdkt-example"
    ]
    assert theirs == ["mean-cosine", "farthest-first", "stripes"]


def test_its_method_learns_its_dataset(bench):
    line = "run --method mean-cosine --dataset stripes --set scale=8 --no-tracking --out alone"
    (result,) = command(bench, line)["results"]
    assert result["accuracy"] > 0.9
    assert result["config"]["settings"] == {"scale": 8}


def test_a_sweep_searches_their_own_settings_and_compare_shows_them(bench):
    (bench.path / "example.yaml").write_text(SWEEP)
    trials = bench.sweep("example.yaml").json()["trials"]
    configs = [trial["config"] for trial in trials if trial["status"] == "finished"]
    searched = sorted((c["settings"]["scale"], c["strategy_settings"]["start"]) for c in configs)
    assert searched == [(5, "odd"), (5, "typical"), (20, "odd"), (20, "typical")]
    compared = command(bench, "compare")["results"]
    assert len(compared) >= len(trials)
    parts = {(r["method"], r["strategy"], r["dataset"]) for r in compared}
    assert parts == {("mean-cosine", "farthest-first", "stripes")}
