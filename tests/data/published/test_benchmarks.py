"""Each benchmark's converter, checked by what the real torchmeta reads back."""

import io
import json
import pickle
import shutil
import zipfile

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from sdkt_plugin import configure, load_run, run
from sdkt_plugin.api.dataset import Protocol
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.data.published.benchmark import all_splits_from
from sdkt_plugin.data.published.cifar_fs import CIFARFS, FC100
from sdkt_plugin.data.published.cub import CUB
from sdkt_plugin.data.published.download import Download
from sdkt_plugin.data.published.miniimagenet import MiniImageNet
from sdkt_plugin.data.published.multi_mnist import DoubleMNIST, TripleMNIST
from sdkt_plugin.data.published.omniglot import Omniglot
from sdkt_plugin.data.split_names import SPLITS
from sdkt_plugin.data.torchmeta_compat import import_torchmeta, torchmeta_asset
from sdkt_plugin.data.torchmeta_dataset import TorchmetaDataset
from sdkt_plugin.modalities.image.rendering import to_square

pytestmark = pytest.mark.filterwarnings("ignore:.*not be comparable")


def pixels_of(split, class_name):
    members = split.members[split.class_names.index(class_name)]
    return split.items[members].permute(0, 2, 3, 1).numpy()


def class_counts(dataset):
    return [len(dataset.load(split).class_names) for split in SPLITS]


@pytest.fixture(scope="module")
def omniglot_root(real_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("omniglot")
    Omniglot.prepare(root, sorted(real_data.glob("omniglot/*.zip")))
    yield root
    shutil.rmtree(root)  # 360 MB


@pytest.mark.slow
def test_omniglot_has_the_vinyals_split_and_lakes(omniglot_root):
    reader = import_torchmeta().datasets.Omniglot

    def names(split, **options):
        classes = reader(str(omniglot_root), 5, meta_split=split, **options).dataset
        return {"/".join(label) for label in classes.labels}

    vinyals = [names(split) for split in SPLITS]
    assert [*map(len, vinyals), len(set.union(*vinyals))] == [1028, 172, 423, 1623]
    assert [len(names(s, use_vinyals_split=False)) for s in ("train", "test")] == [964, 659]


def test_omniglot_is_the_drawings_inverted(omniglot_root, real_data):
    character = "images_background/Armenian/character01"
    with zipfile.ZipFile(real_data / "omniglot/images_background.zip") as archive:
        first = min(name for name in archive.namelist() if name.startswith(f"{character}/0"))
        drawing = Image.open(io.BytesIO(archive.read(first))).convert("L")
    val = Omniglot(omniglot_root).load("val")
    assert val.items.shape == (172 * 4 * 20, 1, 28, 28)
    expected = 255 - np.asarray(drawing.resize((28, 28), Image.Resampling.BICUBIC), int)
    np.testing.assert_allclose(pixels_of(val, character)[0, ..., 0], expected, atol=1)


def test_omniglots_rotations_are_torchmetas(omniglot_root):
    torchmeta = import_torchmeta()
    rotations = [torchmeta.transforms.Rotation([90, 180, 270])]
    val = torchmeta.datasets.Omniglot(
        str(omniglot_root), 5, meta_val=True, class_augmentations=rotations
    )
    theirs = TorchmetaDataset(val=val, image_size=28).load("val")
    ours = Omniglot(omniglot_root).load("val")
    assert torch.equal(ours.labels, theirs.labels)
    # Pillow rounds and clips between its two passes, which a turn makes it take in the other order.
    assert (ours.items.float() - theirs.items.float()).abs().mean() < 0.5


def test_a_part_of_omniglot_is_refused(make, tmp_path, root):
    part = make.folder(tmp_path / "part", {"Armenian/character01/1.png": make.png(0)})
    with pytest.raises(SdktError, match=r"lack 1622 of the 1623 .* both images_background and"):
        Omniglot.prepare(root, [part])
    assert Omniglot.missing_splits(root) == list(SPLITS)


@pytest.mark.slow
def test_the_real_miniimagenet_test_split_needs_no_other(real_data, root):
    MiniImageNet.prepare(root, [real_data / "miniimagenet/miniimagenet_84_test.zip"])
    test = MiniImageNet(root, 16).load("test")
    assert test.class_sizes.tolist() == [600] * 20
    assert test.episodes(Protocol(2, 125, 10), 0, [0]).support_x.shape == (1, 250, 3, 16, 16)
    shutil.rmtree(root)  # 250 MB


@pytest.mark.parametrize("layout", ["folders", "one zip", "a zip a split", "csv", "ren", "gidaris"])
def test_miniimagenet_is_the_same_from_every_layout(
    make, tmp_path, root, tiny_classes, tiny_pickles, layout
):
    def files(split, prefix):
        return {
            f"{prefix}{name}/{index}.PNG": make.encoded(images[index])
            for name, images in tiny_classes[split].items()
            for index in (2, 0, 1)
        }

    def gidaris(split):
        classes = tiny_classes[split]
        content = {"data": np.concatenate([*classes.values()]), "labels": [7, 7, 7, 9, 9, 9]}
        return pickle.dumps(content | {"catname2label": dict(zip(classes, (7, 9), strict=True))})

    source = tmp_path / "test-data"  # A split's name further out must not mislead.
    source.mkdir()
    everything = files("train", "Train/") | files("val", "validation/") | files("test", "test/")
    if layout == "folders":
        make.folder(source, everything | files("test", "train_test/"))
    elif layout == "csv":
        flat = {"".join(name.split("/")[1:]): content for name, content in everything.items()}
        lists = {
            f"{split}.csv": "filename,label\n"
            + "".join(f"{name}{n}.PNG,{name}\n" for name in classes for n in range(3))
            for split, classes in tiny_classes.items()
        }
        make.folder(source, {name: text.encode() for name, text in lists.items()})
        make.folder(source / "images", dict([*flat.items()][1:]))
        with pytest.raises(SdktError, match="list 1 image that the sources lack"):
            MiniImageNet.prepare(root, [source])
        make.folder(source / "images", flat)
    elif layout == "one zip":
        make.archive(source / "mini.zip", everything)
    elif layout == "a zip a split":
        for split in SPLITS:
            make.archive(source / f"mini_{split}.zip", files(split, ""))
    elif layout == "ren":
        make.archive(source / "mini-imagenet.tar.gz", tiny_pickles)
    else:
        held = {
            "train_phase_train": "train",
            "train_phase_val": "test",
            "val": "val",
            "test": "test",
        }
        make.folder(source, {f"category_split_{n}.pickle": gidaris(s) for n, s in held.items()})
    MiniImageNet.prepare(root, [source])
    for split, classes in tiny_classes.items():
        loaded = MiniImageNet(root).load(split)
        assert loaded.class_names == list(classes)
        for name, images in classes.items():
            np.testing.assert_array_equal(pixels_of(loaded, name), images)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["n01/1.png"], "no miniImageNet split"),
        (["train/n01/1.png", "test/n01/2.png"], "n01 is in both"),
    ],
)
def test_images_that_are_not_split_by_class_are_refused(make, tmp_path, root, names, message):
    source = make.folder(tmp_path / "mini", dict.fromkeys(names, make.png(0)))
    with pytest.raises(SdktError, match=message):
        MiniImageNet.prepare(root, [source])


def test_another_kind_of_pickle_is_refused_by_name(make, tmp_path, root):
    content = pickle.dumps({"image_data": np.zeros((1, 3, 84, 84)), "class_dict": {"n01": [0]}})
    with pytest.raises(SdktError, match=r"val\.pkl is not a miniImageNet pickle"):
        MiniImageNet.prepare(root, [make.folder(tmp_path / "mini", {"val.pkl": content})])


@pytest.fixture(scope="module")
def cub_files(make):
    """Two photographs of each species, and a third, grey one of every other."""
    species = sorted(name for split in SPLITS for name in torchmeta_asset("cub", f"{split}.json"))
    files = {"attributes.txt": b"1 has_bill_shape", "CUB_200_2011/README": b"Birds"}
    for number, name in enumerate(species):
        for index in range(3 if number % 8 == 3 else 2):
            pixels = make.pixels(3 * number + index, 20, 500)
            photograph = make.encoded(pixels[..., 0] if index == 2 else pixels, "JPEG")
            files[f"CUB_200_2011/images/{name}/{index}.jpg"] = photograph
        files[f"segmentations/{name}/0.png"] = make.png(0)
    # The lists come after the images, so a tar cannot be cut as it is read.
    paths = [name.partition("images/")[2] for name in files if name.endswith(".jpg")]
    lists = {
        "images.txt": [f"{n} {path}" for n, path in enumerate(paths, 1)],
        "bounding_boxes.txt": [f"{n} {n % 9}.0 4.0 16.0 16.0" for n in range(len(paths), 0, -1)],
    }
    return files | {f"CUB_200_2011/{n}": "\n".join(lines).encode() for n, lines in lists.items()}


def test_cub_is_converted_from_its_archive(make, tmp_path, root, cub_files):
    CUB.prepare(root, [make.archive(tmp_path / "CUB_200_2011.tgz", cub_files)])
    assert class_counts(CUB(root, 16)) == [100, 50, 50]
    test = CUB(root, 16).load("test")
    assert len(test.usable_classes(Protocol(2, 2, 1))) == 25
    for index, pixels in enumerate(pixels_of(test, "004.Groove_billed_Ani")):
        original = cub_files[f"CUB_200_2011/images/004.Groove_billed_Ani/{index}.jpg"]
        expected = to_square(Image.open(io.BytesIO(original)).convert("RGB"), 16)
        np.testing.assert_array_equal(pixels, expected.permute(1, 2, 0))


def resized(make, cub_files, height, width):
    """One blank image of a size for each species."""
    blank = make.encoded(np.zeros((height, width), np.uint8), "JPEG")
    return {name: blank for name in cub_files if name.endswith("/0.jpg")}


def test_cub_is_cut_to_its_boxes_and_results_say_so(make, tmp_path, root, cub_files, sdkt):
    archive = make.archive(tmp_path / "CUB_200_2011.tgz", cub_files)
    flags = ["--dataset", "cub", "--data-root", root, "--method", "protonet", "--steps", 0]
    flags += ["--shots", 1, "--queries", 1, "--episodes", 2, "--no-tracking", "--json"]
    flags += ["--set", "image_size=16", "--set", "val_episodes=2"]
    error = sdkt("run", *flags, "--set", "boxes=true").error
    assert f"`sdkt data prepare cub --data-root {root} --set boxes=true`" in error

    sdkt("data", "prepare", "cub", "--from", archive, "--data-root", root, "--set", "boxes=true")
    test = CUB(root, 16).with_settings(boxes=True).load("test")
    # The last of this species' photographs is the ninth in the lists, and grey.
    whole = Image.open(io.BytesIO(cub_files["CUB_200_2011/images/004.Groove_billed_Ani/2.jpg"]))
    box = np.asarray(whole.crop((0, 4, 16, 20)), float)
    assert np.abs(pixels_of(test, "004.Groove_billed_Ani")[2, ..., 0] - box).mean() < 3
    (result,) = sdkt("run", *flags, "--set", "boxes=true").json["results"]
    assert load_run(result["run_dir"]).config.dataset_label == "cub (boxes=True)"
    assert "cub is not prepared" in sdkt("run", *flags).error


def test_a_wide_box_keeps_both_its_ends(make, tmp_path, root, cub_files):
    bird = Image.new("RGB", (64, 16))
    bird.paste("white", (0, 0, 8, 16))  # Its head, which a crop of the centre would lose.
    content = io.BytesIO()
    bird.save(content, "JPEG")
    files = dict.fromkeys(resized(make, cub_files, 64, 16), content.getvalue())
    CUB.prepare(root, [make.archive(tmp_path / "cut.zip", files)], boxes=True)
    image = CUB(root, 16).with_settings(boxes=True).load("val").items[0]
    assert image[:, :, 0].min() > 200
    assert image[:, :, 4:].max() < 50


def test_cut_images_do_not_pass_for_whole_photographs(make, tmp_path, root, cub_files):
    cut = resized(make, cub_files, 16, 16)
    archive = make.archive(tmp_path / "cut.zip", cut)
    with pytest.raises(SdktError, match=r"say what they are: --set boxes=true if"):
        CUB.prepare(root, [archive])
    assert CUB.missing_splits(root) == list(SPLITS)
    assert CUB.prepare(root, [archive], boxes=True) == root / "cub-boxes"
    boxes = CUB(root, 16).with_settings(boxes=True)
    assert (boxes.stamp(), boxes.load("val").check_protocol(Protocol(2, 1, 0))) == (None, [])

    # As if they had been prepared as whole ones.
    (root / "cub").rename(root / "empty")
    (root / "cub-boxes").rename(root / "cub")
    (note,) = CUB(root, 16).load("val").check_protocol(Protocol(2, 1, 0))
    assert "not the upstream photographs" in note
    assert CUB(root).stamp() is not None


def test_whole_photographs_are_known_by_their_size_or_on_the_users_word(make, tmp_path, cub_files):
    upstream = make.archive(tmp_path / "upstream.zip", resized(make, cub_files, 16, 500))
    CUB.prepare(tmp_path / "a", [upstream])
    whole = CUB(tmp_path / "a", 16)
    assert (whole.stamp(), whole.load("val").check_protocol(Protocol(2, 1, 0))) == (None, [])
    with pytest.raises(SdktError, match=r"cutting them needs bounding_boxes\.txt"):
        CUB.prepare(tmp_path / "a", [upstream], boxes=True)
    small = make.archive(tmp_path / "small.zip", resized(make, cub_files, 16, 16))
    assert CUB.prepare(tmp_path / "b", [small], boxes=False) == tmp_path / "b" / "cub"


@pytest.mark.parametrize("side", [16, 448])  # The boxes lie inside the larger copies.
def test_resized_images_are_never_cut_nor_mixed_with_others(make, tmp_path, root, cub_files, side):
    lists = {name: content for name, content in cub_files.items() if name.endswith(".txt")}
    cut = make.archive(tmp_path / "cut.zip", resized(make, cub_files, side, side) | lists)
    with pytest.raises(SdktError, match="do not fit these images"):
        CUB.prepare(root, [cut], boxes=True)
    with pytest.raises(SdktError, match="say what they are"):
        CUB.prepare(root, [cut])
    with pytest.raises(SdktError, match="two versions of one photograph"):
        CUB.prepare(root, [cut, make.archive(tmp_path / "whole.zip", cub_files)])


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("cub", "box=true", "did you mean 'boxes'"),
        ("cub", "boxes=some", "valid boolean"),
        ("omniglot", "rotations=false", "does not change what is stored"),
    ],
)
def test_prepare_takes_only_settings_that_decide_what_is_stored(
    sdkt, tmp_path, name, setting, message
):
    assert message in sdkt("data", "prepare", name, "--from", tmp_path, "--set", setting).error


@pytest.mark.parametrize(
    ("kind", "classes"), [(DoubleMNIST, [64, 16, 20]), (TripleMNIST, [640, 160, 200])]
)
def test_multi_digit_mnist_is_downloaded_and_read_in_grey(
    make, tmp_path, root, site, monkeypatch, kind, classes
):
    (archive,) = kind.downloads["val_data.hdf5"]
    theirs = getattr(import_torchmeta().datasets, kind.name).__dict__[f"{kind.reader}ClassDataset"]
    assert (archive.filename, archive.md5) == (theirs.zip_filename, theirs.zip_md5)
    assert f"id={theirs.gdrive_id}&" in archive.url

    shades = [make.encoded(np.full((4, 4), shade, np.uint8)) for shade in range(200)]
    files = {
        f"{theirs.image_folder}/{split}/{number}/0_{number}.png": shades[int(number) % 200]
        for split in SPLITS
        for number in kind.classes_of(split)
    }
    site.files["download?id=1"] = make.archive(tmp_path / "digits.zip", files).read_bytes()
    mirror = Download(f"{site.url}/download?id=1", name=archive.filename)
    monkeypatch.setattr(kind, "downloads", all_splits_from(mirror))
    kind.prepare(root)
    assert [len(theirs(str(root), meta_split=split)) for split in SPLITS] == classes
    test = kind(root).load("test")
    assert test.items.shape[1:] == (1, kind.native_size // 2, kind.native_size // 2)
    assert test.items[:, 0, 0, 0].tolist() == [int(name) % 200 for name in test.class_names]


def test_a_damaged_photograph_stops_the_conversion_by_name(make, tmp_path, root, cub_files):
    damaged = cub_files | {"CUB_200_2011/images/017.Cardinal/0.jpg": b"\xff\xd8\xff"}
    with pytest.raises(SdktError, match=r"cub\.zip/CUB_200_2011/images/017\.Cardinal/0\.jpg"):
        CUB.prepare(root, [make.archive(tmp_path / "cub.zip", damaged)])


@pytest.fixture(scope="module")
def cifar_names():
    lists = (torchmeta_asset("cifar100", "cifar-fs", f"{split}.json") for split in SPLITS)
    return sorted(fine for pairs in lists for _, fine in pairs)


@pytest.fixture(scope="module")
def cifar_files(make, cifar_names):
    def part(first_seed):
        labels = list(reversed(range(100)))
        planes = [make.pixels(first_seed + label, 32).transpose(2, 0, 1) for label in labels]
        return {b"data": np.reshape(planes, (100, 3072)), b"fine_labels": labels}

    parts = {"train": part(0), "test": part(100), "meta": {"fine_label_names": cifar_names}}
    return {f"cifar-100-python/{name}": pickle.dumps(part, 2) for name, part in parts.items()}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["cpu", "few-shot", "gpu"])
@pytest.mark.parametrize("kind", [CUB, CIFARFS], ids=lambda kind: kind.name)
def test_the_presets_train_both_stages(kind, preset, make, tmp_path, root, cub_files, cifar_files):
    kind.prepare(
        root, [make.archive(tmp_path / "a.tgz", cub_files if kind is CUB else cifar_files)]
    )
    tiny = {"steps": 2, "pretrain.steps": 7, "pretrain.batch_size": 4, "ways": 2, "episodes": 2}
    tiny |= dict.fromkeys(["shots", "queries", "train_shots", "train_queries"], 1)
    tiny |= {"train_ways": 3, "val_episodes": 2, "pretrain.val_episodes": 2, "data_root": root}
    config = configure(tiny, method="sparse-dkt-shared", dataset=kind.name, preset=preset)
    trained = load_run(run(config, tmp_path).run_dir)
    assert [(row["stage"], row["step"]) for row in trained.folder.history()["rows"]] == [
        (0, 7),
        (1, 9),
    ]
    side = kind.defaults["image_size"]
    assert trained.method.backbone.input_shape == (3, side, side)
    assert all(size <= side for stage in config.stages() for size in stage.image_sizes)


@pytest.mark.parametrize("layout", ["official", "class folders"])
def test_cifar_fs_joins_the_train_and_test_images_of_each_class(
    make, tmp_path, root, cifar_names, cifar_files, layout
):
    pictures = {f"{cifar_names[n % 100]}/{n:03}.png": make.png(n, 32) for n in range(200)}
    source = make.archive(
        tmp_path / "cifar.tar.gz", cifar_files if layout == "official" else pictures
    )
    folder = CIFARFS.prepare(root, [source])
    assert class_counts(CIFARFS(root)) == [64, 16, 20]
    rose = cifar_names.index("rose")
    expected = [make.pixels(rose, 32), make.pixels(100 + rose, 32)]
    np.testing.assert_array_equal(pixels_of(CIFARFS(root).load("test"), "flowers/rose"), expected)
    flowers = json.loads((folder / "fine_names.json").read_text())["flowers"]
    assert flowers == ["orchid", "poppy", "rose", "sunflower", "tulip"]


def test_a_cifar_100_that_lacks_only_the_split_needs_no_source(
    make, tmp_path, root, cifar_files, monkeypatch
):
    folder = CIFARFS.prepare(root, [make.folder(tmp_path / "cifar", cifar_files)])
    shutil.rmtree(folder / "cifar-fs")
    monkeypatch.setattr(CIFARFS, "downloads", {"data.hdf5": []})
    CIFARFS.prepare(root)
    assert class_counts(CIFARFS(root)) == [64, 16, 20]


def test_half_of_cifar_100_is_refused(make, tmp_path, root, cifar_files):
    folder = make.folder(tmp_path, cifar_files) / "cifar-100-python"
    with pytest.raises(SdktError, match=r"not the whole of CIFAR-100 .*'test'"):
        CIFARFS.prepare(root, [folder / "train", folder / "meta"])


def test_fc100_reads_a_root_that_torchmeta_has_split(make, tmp_path, root, cifar_files):
    folder = CIFARFS.prepare(root, [make.folder(tmp_path / "cifar", cifar_files)])
    with pytest.raises(SdktError, match="sdkt data prepare fc100"):
        FC100(root).load("test")
    import_torchmeta().datasets.FC100(str(root), 5, meta_train=True, download=True)
    theirs = {path.name: json.loads(path.read_text()) for path in folder.glob("fc100/*")}
    splits = [FC100(root).load(split) for split in ("train", "val", "test")]
    assert [len(split.class_names) for split in splits] == [60, 20, 20]
    shutil.rmtree(folder / "fc100")
    FC100.prepare(root)
    assert {path.name: json.loads(path.read_text()) for path in folder.glob("fc100/*")} == theirs


def test_tiered_imagenet_runs_by_name_from_a_torchmeta_root_and_is_never_sent_to_prepare(
    make, root, sdkt
):
    flags = ["--dataset", "tieredimagenet", "--data-root", root, "--method", "dkt", "--steps", 0]
    flags += ["--ways", 2, "--shots", 1, "--queries", 1, "--episodes", 2, "--no-tracking"]
    for line in (sdkt("run", *flags).error, sdkt("data", "prepare", "tieredimagenet").error):
        assert "a torchmeta root that holds tieredimagenet/" in line
        assert "data prepare" not in line
    (folder := root / "tieredimagenet").mkdir(parents=True)
    for split in ("val", "test"):
        names = [f"{split}{number}" for number in range(3)]
        (folder / f"{split}_labels.json").write_text(json.dumps(names))
        with h5py.File(folder / f"{split}_data.hdf5", "w") as file:
            for name in names:
                images = file.create_dataset(f"datasets/{name}", (2,), h5py.vlen_dtype(np.uint8))
                images.attrs["label_general"] = "things"
                for number in range(2):
                    images[number] = np.frombuffer(make.png(number, 84), np.uint8)
    assert sdkt("run", *flags, "--json").json["results"][0]["classes"] == 3
