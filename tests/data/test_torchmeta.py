import subprocess
import sys

import numpy as np
import pytest
import torch

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.data.published.miniimagenet import MiniImageNet
from sdkt_plugin.data.torchmeta_compat import import_torchmeta
from sdkt_plugin.data.torchmeta_dataset import TorchmetaDataset

pytestmark = pytest.mark.filterwarnings("ignore:.*not be comparable")

USERS_SCRIPT = """
from sdkt_plugin.data.torchmeta_compat import import_torchmeta

import_torchmeta()

import sys

import torch
from torchmeta.datasets.helpers import miniimagenet
from torchmeta.utils.data import BatchMetaDataLoader

if __name__ == "__main__":
    dataset = miniimagenet(sys.argv[1], ways=2, shots=2, test_shots=1, meta_train=True)
    dataset.sample_task()  # Opens the HDF5 file.
    for method in ("fork", "spawn"):
        torch.multiprocessing.set_start_method(method, force=True)
        batch = next(iter(BatchMetaDataLoader(dataset, num_workers=1)))
        print(method, *batch["train"][0].shape)
"""


@pytest.fixture
def prepared(make, tmp_path, root, tiny_pickles):
    MiniImageNet.prepare(root, [make.folder(tmp_path / "pickles", tiny_pickles)])
    return str(root)


@pytest.mark.slow
def test_a_users_loader_works_with_forked_and_spawned_workers(prepared, tmp_path):
    (tmp_path / "script.py").write_text(USERS_SCRIPT)
    command = [sys.executable, tmp_path / "script.py", prepared]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "fork 1 4 3 84 84\nspawn 1 4 3 84 84\n", result.stderr


def test_a_meta_dataset_and_its_class_dataset_load_like_the_built_in(prepared):
    tasks = import_torchmeta().datasets.MiniImagenet(prepared, 2, meta_val=True)
    built_in = MiniImageNet(prepared, 20).load("val")
    for given in (tasks, tasks.dataset):
        split = TorchmetaDataset(val=given, image_size=20).load("val")
        assert torch.equal(split.items, built_in.items)
        assert split.class_names == built_in.class_names


def test_transforms_apply_and_class_augmentations_become_classes(prepared, tiny_classes):
    torchmeta = import_torchmeta()
    flips = [torchmeta.transforms.HorizontalFlip()]
    tasks = torchmeta.datasets.helpers.miniimagenet(
        prepared, shots=1, ways=2, meta_test=True, class_augmentations=flips
    )
    split = TorchmetaDataset(test=tasks).load("test")
    assert split.class_names == ["n20", "n21", "n20/HorizontalFlip()", "n21/HorizontalFlip()"]
    mirrored = tiny_classes["test"]["n20"][:, :, ::-1] / 255
    np.testing.assert_allclose(split.items[6:9].permute(0, 2, 3, 1), mirrored, atol=1e-6)
    assert TorchmetaDataset(test=tasks, image_size=10).load("test").items.shape == (12, 3, 10, 10)


def classes_of(*members):
    class InMemory(import_torchmeta().utils.data.ClassDataset):
        num_classes = len(members)

        def __getitem__(self, index):
            return [(item, f"class {index}") for item in members[index]]

    return InMemory(meta_test=True)


def test_rows_of_numbers_in_unequal_classes_load_as_floats():
    split = TorchmetaDataset(test=classes_of(np.ones((2, 4)), np.zeros((3, 4)))).load("test")
    assert (split.items.shape, split.items.dtype) == ((5, 4), torch.float32)
    assert split.labels.tolist() == [0, 0, 1, 1, 1]


def test_what_cannot_be_drawn_from_is_explained():
    dataset = TorchmetaDataset(
        val=import_torchmeta().toy.Sinusoid(5), test=classes_of(np.ones((2, 4)), np.ones((2, 1)))
    )
    for split, message in [
        ("train", "has no train split"),
        ("val", "Sinusoid, which has no classes"),
        ("test", r"shapes \(4,\) and \(1,\)"),
    ]:
        with pytest.raises(SdktError, match=message):
            dataset.load(split)
