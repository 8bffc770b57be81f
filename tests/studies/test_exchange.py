import json
import runpy
from pathlib import Path

import pytest
import yaml

from sdkt_plugin import SdktError, export_episodes, run_bench

SCRIPT = Path(__file__).parents[2] / "examples" / "easyfsl_predictions.py"
CONFIG = {"steps": 5, "episodes": 8, "val_episodes": 3, "queries": 4}


def test_easyfsls_prototypical_network_predicts_as_ours_on_the_same_encoder(
    sdkt, pictures, tmp_path
):
    pictures(tmp_path / "shapes")
    bench = {"methods": ["protonet"], "train": "digits", "test": ["digits", "shapes"], "seeds": 1}
    bench |= {"protocols": [{"ways": 3, "shots": 1}, {"sampler": "meta-dataset"}], "config": CONFIG}
    Path("mine.yaml").write_text(yaml.safe_dump(bench))
    (run_dir,) = sdkt("bench", "mine.yaml", "--no-tracking", "--json").json["cells"][0]["run_dirs"]
    exported = [f["path"] for f in sdkt("episodes", "export", "mine.yaml", "--json").json["files"]]
    assert json.loads(Path(exported[2]).read_text())["episodes"][0]["query"][0].endswith(".png")
    for number, path in enumerate(exported):
        runpy.run_path(str(SCRIPT))["main"](Path(run_dir), Path(path), Path(f"{number}.json"))

    bench["methods"].append({"label": "easyfsl", "predictions": [f"{n}.json" for n in range(4)]})
    cells = run_bench(bench).cells
    assert [cell.method for cell in cells] == ["protonet"] * 4 + ["easyfsl"] * 4
    for ours, theirs in zip(cells[:4], cells[4:], strict=True):
        assert theirs.result.curves["per_episode"] == ours.result.curves["per_episode"]
        assert (ours.best, theirs.best, theirs.summary()["difference"]) == (True, True, 0)
    assert cells[0].result.accuracy < 1
    assert "already exists" in sdkt("episodes", "export", "mine.yaml").error


@pytest.fixture
def scoring(tmp_path):
    """The exported episodes of a small bench, and a function that scores a file for it."""
    bench = {"test": "digits", "protocols": [{"shots": 2}], "config": {"episodes": 3, "queries": 1}}
    export_episodes(bench, tmp_path / "episodes.json")

    def score(*contents):
        paths = [str(tmp_path / f"theirs{n}.json") for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            Path(path).write_text(json.dumps(content), encoding="utf-8-sig")
        entry = {"label": "theirs", "predictions": paths}
        return run_bench(bench | {"methods": [entry]}, tmp_path, dry_run=True).cells[0].result

    return json.loads((tmp_path / "episodes.json").read_text()), score


def test_labels_names_and_probabilities_are_scored_and_files_count_as_seeds(scoring):
    exported, score = scoring
    episodes, own = exported["episodes"], {"hash": exported["hash"]}
    right = [each["query_labels"] for each in episodes]
    names = [[each["classes"][label] for label in each["query_labels"]] for each in episodes]
    chances = [[[0.8 if c == label else 0.1 for c in range(3)] for label in row] for row in right]
    assert score(own | {"predictions": names}).accuracy == 1
    assert score(own | {"predictions": chances}).nll == pytest.approx(0.22314, abs=1e-5)
    both = score(own | {"predictions": right}, own | {"predictions": [[0, 0, 0]] * 3})
    assert (both.seeds, both.accuracy, both.nll) == (2, pytest.approx(2 / 3), None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hash": "0", "shots": 5}, "beside digits, 3-way 2-shot it has shots=5 and not 2"),
        ({"hash": "0"}, "other items, labels or pixels"),
        ({"predictions": [[0, 1, 2]] * 2}, "it has 2 episodes, and its hash is that of 3"),
        ({"predictions": [[0, 1, 2], [0], [0]]}, "episode 1 has 1 predictions for its 3 queries"),
        ({"predictions": [[0, 1, 3]] * 3}, "query 2 of episode 0 has 3; give a label from 0 to 2"),
        ({"predictions": [[[2.5, -1, 0]] * 3] * 3}, "or 3 probabilities"),
        ({"support_vectors": "few"}, "support_vectors='few' is not valid"),
    ],
)
def test_predictions_for_other_episodes_are_refused_by_name(scoring, changes, cause):
    exported, score = scoring
    with pytest.raises(SdktError, match=rf"'theirs'.*(?=.*theirs0\.json).*{cause}"):
        score(exported | {"predictions": [[0, 1, 2]] * 3} | changes)


def test_flags_export_the_episodes_of_the_same_bench(sdkt, scoring):
    flags = ["--dataset", "digits", "--shots", 2, "--queries", 1, "--episodes", 3, "--json"]
    hashes = [
        sdkt("episodes", "export", *flags, "--seed", seed, "--overwrite").json["files"][0]["hash"]
        for seed in (0, 1)
    ]
    assert hashes[0] == scoring[0]["hash"] != hashes[1]


def test_episodes_that_an_earlier_release_exported_keep_their_hash(scoring):
    stored = json.loads((Path(__file__).parents[1] / "fixtures/episodes-v1.json").read_text())
    predictions = [episode["query_labels"] for episode in stored["episodes"]]
    assert scoring[1](stored | {"predictions": predictions}).accuracy == 1


def test_folders_with_the_same_names_have_other_hashes_and_a_copy_the_same(pictures, tmp_path):
    folders = [pictures(tmp_path / name, classes=2) for name in ("one", "copy", "other")]
    min(folders[2].rglob("*.png")).write_bytes(max(folders[2].rglob("*.png")).read_bytes())
    bench = {"test": list(map(str, folders)), "protocols": [{"sampler": "meta-dataset"}]}
    one, copy, other = export_episodes(bench | {"config": {"episodes": 2}}, tmp_path / "out")
    assert one["hash"] == copy["hash"] != other["hash"]
    assert (one["ways"], one["shots"]) == (None, None)


def test_a_copy_of_some_predictions_is_no_further_seed(scoring):
    exported, score = scoring
    content = {"hash": exported["hash"], "predictions": [[0, 1, 2]] * 3}
    assert score(content, content).seeds == 1
