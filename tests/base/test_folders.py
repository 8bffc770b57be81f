from concurrent.futures import ThreadPoolExecutor

from sdkt_plugin.base.folders import claim, in_numbered_order, locked, new_folder, numbered


def test_a_lock_keeps_others_out_until_its_block_ends(tmp_path):
    with locked(tmp_path, wait=False) as first, locked(tmp_path, wait=False) as second:
        assert (first, second) == (True, False)
    with locked(tmp_path, wait=False) as later:
        assert later


def test_a_claim_passes_over_what_is_locked_or_not_usable(tmp_path):
    folders = numbered(tmp_path / "run")
    with locked(tmp_path / "run", wait=False), claim(folders, lambda f: f.name != "run-2") as ours:
        assert ours.name == "run-3"


def test_writers_at_once_each_get_a_new_folder(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        made = in_numbered_order(threads.map(new_folder, [tmp_path / "a"] * 11))
    assert [folder.name for folder in made] == ["a", *(f"a-{n}" for n in range(2, 12))]
