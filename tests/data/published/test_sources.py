import os
import pickle
import tarfile
from collections import defaultdict
from pathlib import PurePosixPath

import numpy as np
import pytest

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.data.published.pickles import read_pickle
from sdkt_plugin.data.published.sources import SourceFile, read_sources

FILES = {"a/1.bin": bytes(range(256)) * 8, "b/2.bin": b"two" * 500}


def contents(source):
    return {"/".join(file.path.parts[-2:]): file.content for file in read_sources([source])}


def unpickle(content):
    return read_pickle(SourceFile(PurePosixPath("data.pkl"), lambda: content))


@pytest.mark.parametrize("name", ["x.zip", "x.tar", "x.tgz", "x.tar.gz"])
def test_an_archive_reads_like_its_folder_without_the_litter(make, tmp_path, name):
    littered = FILES | {"__MACOSX/a/._1.bin": b"", "a/.DS_Store": b"", "b/Thumbs.db": b""}
    assert contents(make.archive(tmp_path / name, littered)) == FILES
    assert contents(tmp_path) == FILES
    assert contents(make.folder(tmp_path / "x", littered)) == FILES


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_an_archive_is_recognised_under_the_name_that_wget_gave_it(make, tmp_path, suffix):
    archive = make.archive(tmp_path / f"x{suffix}", FILES)
    assert contents(archive.rename(f"{archive}?download=1")) == FILES


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("x.zip", 2000),
        ("x.tgz", 200),
        ("x.tgz", -4),
        ("x.tar", 1000),
        ("x.tar", 2560),
        ("x.zip", 0),
    ],
)
def test_a_cut_off_archive_is_refused_by_name_in_one_line(make, tmp_path, name, kept):
    archive = make.archive(tmp_path / name, FILES)
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(SdktError, match=rf"{name} is cut off or damaged .*again$") as error:
        contents(archive)
    assert "\n" not in str(error.value)


def test_a_changed_byte_in_a_zip_is_noticed(make, tmp_path):
    archive = make.archive(tmp_path / "x.zip", FILES)
    archive.write_bytes(archive.read_bytes().replace(b"two", b"too", 1))
    with pytest.raises(SdktError, match=r"x\.zip is cut off or damaged"):
        contents(archive)


def test_a_saved_error_page_is_called_one(tmp_path):
    (tmp_path / "x.zip").write_text("<html>Sign in</html>")
    with pytest.raises(SdktError, match=r"x\.zip is a web page"):
        contents(tmp_path / "x.zip")
    with pytest.raises(SdktError, match=r"data\.pkl is a web page"):
        unpickle(b"<html>Sign in</html>")


@pytest.mark.parametrize("name", ["x.zip", "x.tgz"])
@pytest.mark.parametrize("member", ["../out.png", "{folder}/out.png", "a\\..\\..\\out.png"])
def test_a_member_that_points_outside_is_refused(make, tmp_path, name, member):
    (tmp_path / "in").mkdir()
    archive = make.archive(tmp_path / "in" / name, {member.format(folder=tmp_path): b"x"})
    with pytest.raises(SdktError, match="points outside the archive"):
        contents(archive)
    assert not list(tmp_path.rglob("out.png"))


def test_links_in_a_tar_are_not_followed(tmp_path):
    (tmp_path / "private").write_text("not data")
    link = tarfile.TarInfo("a/1.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "private")
    with tarfile.open(tmp_path / "x.tar", "w") as tar:
        tar.addfile(link)
    assert contents(tmp_path / "x.tar") == {}


def test_a_wrong_path_is_reported_before_any_source_is_read(make, tmp_path):
    with pytest.raises(SdktError, match=r"no file or folder .*typo"):
        next(read_sources([make.archive(tmp_path / "x.zip", FILES), tmp_path / "typo"]))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_plain_containers_are_unpickled(protocol):
    arrays = [np.arange(6, dtype=">i4").reshape(2, 3).T, np.array(["ab", "c"]), np.empty(0)]
    plain = defaultdict(list, {"a": [np.int64(3), 2.5, (b"", {1})]})
    loaded = unpickle(pickle.dumps({b"arrays": arrays, "plain": plain}, protocol))
    assert loaded["plain"] == plain
    for got, expected in zip(loaded["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(got, expected)


def test_an_array_that_python_2_pickled_is_read():
    written_by_python_2 = (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x02\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x02\x07\xfetbs."
    )
    assert unpickle(written_by_python_2)["data"].tolist() == [7, 254]


def test_a_pickle_cannot_call_a_function(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(SdktError, match=r"data\.pkl asks for .*mkdir"):
        unpickle(pickle.dumps({"data": MakesAFolder()}))
    assert not (tmp_path / "ran").exists()


def test_a_pickle_cannot_hold_an_array_of_objects():
    with pytest.raises(SdktError, match="asks for an array of object"):
        unpickle(pickle.dumps({"data": np.array([None, 1])}))


@pytest.mark.parametrize("content", [b"", pickle.dumps({"a": np.ones(99)})[:-40], pickle.dumps([])])
def test_a_broken_pickle_is_refused_by_name(content):
    with pytest.raises(SdktError, match=r"data\.pkl is cut off"):
        unpickle(content)
