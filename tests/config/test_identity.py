from dataclasses import dataclass, make_dataclass, replace

import pytest
import torch

from sdkt_plugin import ClassSplit, Dataset, Method, RunConfig, configure, registry, run
from sdkt_plugin.config import identity as module
from sdkt_plugin.config.identity import identity
from sdkt_plugin.engine.experiment import Experiment
from sdkt_plugin.records.conditions import Conditions
from sdkt_plugin.records.run_folder import claim_run


def test_a_new_run_key_changes_no_identity_until_it_is_set(monkeypatch):
    @dataclass(frozen=True)
    class Later(RunConfig):
        warm_up: int = 0

    config = configure(method="dkt", noise=0.5, steps=7)
    before = identity(config)
    monkeypatch.setattr(module, "RunConfig", Later)
    assert identity(Later(**vars(config))) == before != identity(Later(**vars(config), warm_up=5))


def test_a_new_setting_changes_no_identity_until_it_is_set(monkeypatch):
    def register(*fields):
        declared = {"Settings": make_dataclass("Settings", fields, frozen=True)}
        monkeypatch.setattr(registry.methods, "load", lambda _: type("Mine", (Method,), declared))

    register(("width", int, 1))
    stored = configure(width=2)
    before = identity(stored)
    register(("width", int, 1), ("depths", tuple[int, ...], (1, 2)))
    assert identity(stored) == identity(configure(width=2)) == before
    assert identity(configure(width=2, depths=[3])) != before


@pytest.mark.parametrize("change", [{"seed": 1}, {"noise": 0.2}, {"strategy": "gp"}, {"lr": 0.1}])
def test_whatever_is_set_changes_the_identity(change):
    assert identity(configure(change)) != identity(configure())


def test_finetune_counts_for_a_pretrained_backbone_alone():
    plain, pretrained = configure(), configure(backbone="timm:resnet18")
    assert (plain.finetune, pretrained.finetune) == (None, "frozen")
    assert identity(replace(plain, finetune="frozen")) == identity(plain)
    assert identity(replace(pretrained, finetune="full")) != identity(pretrained)


class Blobs(Dataset):
    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def load(self, split):
        labels = torch.arange(60) % 5
        noise = torch.randn(60, 5, generator=torch.Generator().manual_seed(self.seed))
        return ClassSplit(split, torch.eye(5)[labels] + 0.2 * noise, labels, list("abcde"))


@pytest.mark.parametrize("named", [Blobs(0), "digits"])
def test_a_dataset_in_memory_resumes_its_own_training_and_no_others(named, tmp_path):
    values = {"method": "protonet", "backbone": "mlp", "queries": 5, "steps": 4, "val_every": 2}
    config = configure(values, dataset=named, shots=5, train_shots=5, episodes=2, val_episodes=2)

    def interrupt(row):
        raise KeyboardInterrupt

    experiment = Experiment(config, Blobs(0))
    with (
        claim_run(tmp_path, config, experiment.data_digests) as begun,
        pytest.raises(KeyboardInterrupt),
    ):
        experiment.train(begun, interrupt)
    other, same = (run(config, tmp_path, dataset=Blobs(seed)) for seed in (1, 0))
    assert other.run_dir != same.run_dir == str(begun.path)
    assert Conditions.of(other) != Conditions.of(same)
