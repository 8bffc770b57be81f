"""Copies and groups stay on one side of a fold, and of an episode."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from sdkt_plugin import Protocol, SdktWarning
from sdkt_plugin.classifier import fit_images
from sdkt_plugin.data.images import Rendering
from sdkt_plugin.data.own.copies import Sightings
from sdkt_plugin.data.own.folder import FolderDataset
from sdkt_plugin.data.own.labelled import read_labelled

COPIES = {
    "0.png": lambda picture: picture,
    "1.jpg": lambda picture: ImageEnhance.Brightness(picture.resize((50, 50))).enhance(0.8),
    "2.png": lambda picture: ImageOps.mirror(picture),
}


@pytest.fixture
def copied(make, root):
    """Twenty pictures, each three times, under labels that mean nothing."""
    for number in range(20):
        picture = Image.fromarray(make.pixels(number, 5)).resize((64, 64), Image.BICUBIC)
        (folder := root / "test" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        for name, change in COPIES.items():
            change(picture).save(folder / f"{number:02}-{name}")
    return root / "test"


def groups_of(folder):
    seen = Sightings()
    list(seen.decode(read_labelled(folder), Rendering(), 64, lambda picture: None))
    groups, pictures = seen.groups()
    return groups, len(pictures) - len(set(pictures))


def test_copies_are_counted_and_kept_together(copied):
    with pytest.warns(SdktWarning, match="near-copies of another image: 40 of 60"):
        groups, copies = groups_of(copied)
    assert (groups, copies) == ([n // 3 for n in range(60)], 40)


def test_meaningless_labels_are_not_learnt_from_copies(copied, trained_run):
    with pytest.warns(SdktWarning):
        summary = fit_images(copied, trained_run).summary()
    assert summary["copies"] == 40
    assert summary["gp"]["accuracy"] < 0.7


@pytest.mark.filterwarnings("error::sdkt_plugin.base.errors.SdktWarning")
def test_the_images_of_a_fixed_camera_are_no_copies(make, root):
    scene = make.pixels(0, 4).repeat(8, 0).repeat(8, 1) // 2
    frames = {f"{'ab'[n % 2]}/{n}.png": scene + make.pixels(n, 32) // 32 for n in range(20)}
    make.folder(root, {name: make.encoded(frame) for name, frame in frames.items()})
    assert groups_of(root) == (list(range(20)), 0)


def test_a_slow_drift_does_not_make_one_group_of_a_class(make, root):
    x = np.tile(np.linspace(0, 6, 32), (32, 1))
    waves = {
        f"{c}/{n:02}.png": np.sin(x * (1 + ord(c) % 2) + n / 10) for c in "ab" for n in range(60)
    }
    make.folder(root, {k: make.encoded((127 + 99 * w).astype("u1")) for k, w in waves.items()})
    with pytest.warns(SdktWarning):
        assert np.bincount(groups_of(root)[0]).max() < 30


def test_no_query_has_a_copy_in_its_support_set(copied):
    with pytest.warns(SdktWarning):
        split = FolderDataset(copied.parent, 16).load("test")

    def leaks(split, protocol):
        tasks = split.episodes(protocol, 0, range(20))
        pairs = zip(tasks.support_index // 3, tasks.query_index // 3, strict=True)
        return sum(bool({*support.tolist()} & {*query.tolist()}) for support, query in pairs)

    roomy, tight = Protocol(2, 10, 18), Protocol(2, 10, 20)
    assert (leaks(split, roomy), split.check_protocol(roomy)) == (0, [])
    assert leaks(replace(split, groups=()), roomy) == leaks(split, tight) == 20
    assert "may have a copy" in split.check_protocol(tight)[0]
    assert FolderDataset(copied.parent, 16, framing=None).load("test").groups == []
