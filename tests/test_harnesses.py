"""Our methods and strategies in other people's loops."""

import argparse
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sdkt_plugin import Episode, SdktError, build_method, import_torchmeta, registry
from sdkt_plugin.data.digits import Digits

SCRIPT = Path(__file__).parents[1] / "examples" / "torchmeta_script.py"


@pytest.mark.parametrize("name", registry.methods.names())
def test_the_torchmeta_script_trains_and_tests_every_method(name, tiny_omniglot):
    torch.manual_seed(0)
    options = argparse.Namespace(
        root=tiny_omniglot, method=name, steps=3, test_batches=3, workers=0
    )
    assert runpy.run_path(str(SCRIPT))["main"](options) > 0.5


@pytest.mark.slow
def test_the_torchmeta_script_runs_with_worker_processes(tiny_omniglot):
    command = [sys.executable, SCRIPT, tiny_omniglot, "--steps", "3", "--test-batches", "3"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert float(finished.stdout.split()[-1]) > 0.5


def batch(root, **options):
    torchmeta = import_torchmeta()
    tasks = torchmeta.datasets.helpers.omniglot(root, shots=2, ways=3, meta_train=True, **options)
    return next(iter(torchmeta.utils.data.BatchMetaDataLoader(tasks, batch_size=4)))


def test_a_batch_of_torchmetas_helpers_becomes_an_episode(tiny_omniglot):
    episode = Episode.from_torchmeta(batch(tiny_omniglot))
    assert (episode.ways, episode.support_x.shape) == (3, (4, 6, 1, 28, 28))
    with pytest.raises(SdktError, match="class_ids"):
        build_method("feature-transfer", (1, 28, 28), 3, base_classes=9).loss(episode)


def test_named_classes_get_dataset_wide_numbers_and_task_labels(tiny_omniglot):
    named, class_ids = batch(tiny_omniglot, target_transform=None), {}
    episode = Episode.from_torchmeta(named, class_ids)
    names, rotations = named["test"][1]
    assert episode.query_class[2, 5] == class_ids[names[5][2], int(rotations[2, 5])]
    same_class = episode.support_class[..., None] == episode.query_class[:, None]
    assert torch.equal(same_class, episode.support_y[..., None] == episode.query_y[:, None])


@pytest.mark.parametrize("name", registry.strategies.names())
def test_every_strategy_works_in_easyfsl(name):
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.utils import evaluate

    from sdkt_plugin.easyfsl import StrategyClassifier, TaskSampler

    split = Digits().load("train")
    images = FeaturesDataset(split.labels.tolist(), split.items / 255, list(split.class_names))
    sampler = TaskSampler(images, n_way=3, n_shot=10, n_query=10, n_tasks=10)
    loader = torch.utils.data.DataLoader(
        images, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn
    )
    classifier = StrategyClassifier(torch.nn.Flatten(), name, use_softmax=True)
    assert evaluate(classifier, loader, device="cpu", use_tqdm=False) > 0.85
    if name not in ("logistic", "nearest-mean", "simpleshot"):
        assert classifier.head.kept.shape == (1, 30, 3)
