import os
import time

import pytest
import torch

from sdkt_plugin.base.errors import SdktWarning
from sdkt_plugin.data.cache import cached_split
from sdkt_plugin.data.dataset import ClassSplit

ITEMS = torch.arange(240, dtype=torch.uint8).view(4, 3, 4, 5)


@pytest.fixture
def decodings(tmp_path):
    """A file that grows by a byte with each decoding, in whichever process."""
    (tmp_path / "decodings").touch()
    return tmp_path / "decodings"


@pytest.fixture
def load(decodings):
    def load(key="key", seconds=0.0):
        def decode():
            with decodings.open("a") as file:
                file.write(".")
            time.sleep(seconds)
            return ClassSplit("val", ITEMS.clone(), torch.tensor([0, 1, 1, 0]), ["a", "猫"])

        split = cached_split("toy", key, decode)
        assert torch.equal(split.items, ITEMS)
        assert (split.name, split.labels.tolist()) == ("val", [0, 1, 1, 0])
        assert split.class_names == ["a", "猫"]
        return split

    return load


def test_a_split_is_decoded_once_for_each_key(load, decodings):
    for key in ("a", "b", "a", "b"):
        load(key)
    assert decodings.read_text() == ".."


def test_the_images_are_mapped_from_the_file_and_not_copied(load, cache):
    split = load()
    with next(cache.rglob("items.npy")).open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\x07")
    assert split.items.flatten()[-1] == 7


def test_changing_the_tensor_does_not_change_the_cache(load, decodings):
    load().items.zero_()
    load()
    assert decodings.read_text() == "."


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("items.npy", lambda content: content[:-10]),
        ("items.npy", lambda content: content[:-10] + bytes(10)),
        ("index.json", lambda content: content[:-10]),
        ("index.json", lambda content: content.replace(b'"a"', b'"b"')),
    ],
)
def test_a_damaged_entry_is_rebuilt(load, decodings, cache, name, damage):
    load()
    file = next(cache.rglob(name))
    later = file.stat().st_mtime + 1
    file.write_bytes(damage(file.read_bytes()))
    os.utime(file, (later, later))
    load()
    load()
    assert decodings.read_text() == ".."


def test_an_unwritable_cache_is_only_a_warning(load, decodings, monkeypatch):
    monkeypatch.setenv("SDKT_CACHE", str(decodings / "under a file"))
    with pytest.warns(SdktWarning, match="not cached.*SDKT_CACHE"):
        load()


def test_a_full_disk_is_only_a_warning(load, cache, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.warns(SdktWarning, match="No space left"):
        load()
    assert not list(cache.rglob("*.npy"))


def test_processes_that_start_together_decode_once(load, decodings, fork):
    children = [fork(lambda: load(seconds=0.2)) for _ in range(3)]
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert decodings.read_text() == "."
