"""Oversize input and runaway training end with one line that names what to change."""

import pytest

from sdkt_plugin import registry
from sdkt_plugin.engine.trainer import Trainer

SMALL = ["--steps", 4, "--shots", 3, "--episodes", 2, "--set", "val_episodes=2", "--no-tracking"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--set image_size=30000", "image_size is 30,000, and the limit is 4,096"),
        ("--set tasks_per_step=100000000", "tasks_per_step * train_ways"),
        ("--set tasks_per_step=19000 --set image_size=64", "GB of memory"),
        ("--episodes 1000000000", "episodes is 1,000,000,000"),
        ("--dataset sinusoid --queries 100000000", "ways * (shots + queries) is"),
        ("--dataset sinusoid --queries 1000000", "episodes * ways * queries is"),
        ("--steps 1000000000000", "steps is"),
    ],
)
def test_an_oversize_run_is_refused_before_any_work(sdkt, tmp_path, words, message):
    assert message in sdkt("run", "--method", "dkt", "--no-tracking", *words.split()).error
    assert not list(tmp_path.iterdir())


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))
YAML = {
    "nested deeper": "steps: " + "[" * 2000 + "]" * 2000,
    "deeper than the limit": CHAIN,
    "within its own anchor": "dkt: &a {dkt: *a}",
    "aliases written out": LAUGHS,
    "limit of 1 MB": "#" * 2**21,
}


@pytest.mark.parametrize("command", ["run --config", "sweep", "bench"])
@pytest.mark.parametrize("message", YAML)
def test_oversize_yaml_is_refused(sdkt, tmp_path, command, message):
    (tmp_path / "file.yaml").write_text(YAML[message])
    assert message in sdkt(*command.split(), "file.yaml").error


def test_a_deep_value_on_the_command_line_gets_a_short_error(sdkt):
    assert len(sdkt("run", "--set", "steps=" + "[" * 2000 + "]" * 2000).error) < 400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "space: {"
            + ", ".join(f"{k}: {{grid: {[*range(1, 146)]}}}" for k in ("price", "noise", "steps"))
            + "}",
            "grid is 3,048,625",
        ),
        ("seeds: 1000000000", "seeds is"),
        ("num_samples: 1000000000", "num_samples is"),
    ],
    ids=["grid", "seeds", "samples"],
)
def test_an_oversize_sweep_is_refused(sdkt, tmp_path, text, message):
    (tmp_path / "file.yaml").write_text(text)
    assert message in sdkt("sweep", "file.yaml", "--no-tracking").error


def test_running_out_of_memory_names_the_settings(sdkt, monkeypatch):
    import torch

    monkeypatch.setattr(Trainer, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "ran out of memory; lower tasks_per_step" in sdkt("run", *SMALL).error


@pytest.mark.parametrize("lr", ["1e+30", "1e+10"])
@pytest.mark.parametrize("method", registry.methods.names())
def test_divergence_is_called_so_with_the_step_size(sdkt, method, lr):
    error = sdkt("run", "--method", method, *SMALL, "--set", f"lr={lr}").error
    assert f"{method} diverged at the step size" in error
    assert f"lr={float(lr)}" in error


def test_a_damaged_checkpoint_names_the_way_out(sdkt, tmp_path, monkeypatch):
    def interrupted(self, step, batches, real=Trainer.step):
        if step == 2:
            raise KeyboardInterrupt
        return real(self, step, batches)

    command = ["run", "--method", "dkt", *SMALL, "--set", "checkpoint_every=1"]
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted)
        assert sdkt(*command).status == 130
    (checkpoint,) = tmp_path.glob("runs/*/checkpoint.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    assert "--no-resume" in sdkt(*command).error
    assert sdkt(*command, "--no-resume").status == 0
