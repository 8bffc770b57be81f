import hashlib
import random

import pytest

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.data.published.download import Download

CONTENT = random.Random(0).randbytes(8 << 16)


@pytest.fixture
def download(site):
    site.files["data.tgz"] = CONTENT
    return Download(f"{site.url}/data.tgz", hashlib.md5(CONTENT).hexdigest())


def test_a_file_is_fetched_once(site, download, tmp_path):
    assert download.fetch(tmp_path).read_bytes() == CONTENT
    assert download.fetch(tmp_path) == tmp_path / "data.tgz"
    assert site.ranges_asked == [None]
    assert site.agent.startswith("sdkt-plugin/")


def test_a_dropped_connection_is_resumed_where_it_broke(site, download, tmp_path):
    site.hangs_up_after = 3 << 16
    assert download.fetch(tmp_path).read_bytes() == CONTENT
    assert site.ranges_asked == [None, f"bytes={3 << 16}-", f"bytes={6 << 16}-"]


def test_an_abandoned_download_is_not_taken_for_whole_and_the_next_resumes_it(
    site, download, tmp_path
):
    site.hangs_up_after = 1 << 16
    with pytest.raises(SdktError, match=r"data\.tgz was cut off"):
        download.fetch(tmp_path)
    assert not (tmp_path / "data.tgz").exists()
    site.hangs_up_after = None
    assert download.fetch(tmp_path).read_bytes() == CONTENT
    assert site.ranges_asked[-1] == f"bytes={3 << 16}-"


@pytest.mark.parametrize(
    ("held", "resumes"),
    [(CONTENT[:1000], False), (CONTENT, True), (CONTENT + b"more", True)],
    ids=["the server ignores ranges", "it is complete", "it is too long"],
)
def test_a_part_that_cannot_be_continued_still_ends_as_the_file(
    site, download, tmp_path, held, resumes
):
    site.resumes = resumes
    (tmp_path / "data.tgz.part").write_bytes(held)
    assert download.fetch(tmp_path).read_bytes() == CONTENT


@pytest.mark.parametrize("content_type", ["text/html; charset=utf-8", "application/octet-stream"])
def test_an_error_page_is_refused_by_name_and_not_kept(site, tmp_path, content_type):
    site.files["data.pkl"] = b"\n<!DOCTYPE html><p>Quota exceeded"
    site.content_type = content_type
    with pytest.raises(SdktError, match=r"web page instead of data\.pkl"):
        Download(f"{site.url}/data.pkl").fetch(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_wrong_checksum_is_refused_and_not_kept(site, download, tmp_path):
    site.files["data.tgz"] = CONTENT[:-1]
    with pytest.raises(SdktError, match=f"instead of {download.md5}"):
        download.fetch(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_dead_link_names_the_way_around_it(site, tmp_path):
    with pytest.raises(SdktError, match=r"gone\.zip answered 404.*--from"):
        Download(f"{site.url}/gone.zip").fetch(tmp_path)
