import shutil
from dataclasses import dataclass, replace

import pytest

from sdkt_plugin import ClassSplit, Dataset, SdktError, Split, configure, evaluate, load_run, run
from sdkt_plugin.data.digits import Digits
from sdkt_plugin.records.conditions import Conditions

SMALL = {"method": "dkt", "image_size": 16, "episodes": 6, "val_episodes": 4, "shots": 3}


@pytest.fixture
def run_dir(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "run")


def test_a_folder_that_is_only_tested_on_offers_all_classes_and_needs_none_to_validate(
    run_dir, pictures, tmp_path
):
    result = evaluate(run_dir, {"dataset": pictures(tmp_path / "ten"), "ways": 10, "tune": True})
    assert (result.classes, result.all_classes, result.trained_on) == (10, True, "digits")
    assert result.calibrated_on == "the validation classes of digits"
    pictures(tmp_path / "divided/test", classes=3)
    assert evaluate(run_dir, {"dataset": tmp_path / "divided"}).classes == 3


def test_classes_that_a_run_has_seen_are_never_tested_wherever_its_folder_has_gone(
    pictures, tmp_path
):
    own = run(configure(SMALL, dataset=pictures(tmp_path / "a"), steps=2), tmp_path)
    assert (own.classes, own.all_classes) == (2, False)
    larger = evaluate(own.run_dir, {"dataset": pictures(tmp_path / "b", classes=13)})
    assert larger.classes == 2 + 3
    moved = evaluate(own.run_dir, {"dataset": (tmp_path / "a").rename(tmp_path / "c"), "shots": 3})
    assert moved.curves["per_episode"] == own.curves["per_episode"]


def test_without_any_validation_classes_the_temperature_comes_from_support_items(
    pictures, tmp_path
):
    untrained = configure(SMALL, dataset=pictures(tmp_path / "a"), steps=0)
    result = run(untrained, tmp_path)
    assert (result.classes, result.calibrated_on.split()[:2]) == (10, ["support", "items"])
    assert result.temperature != 1
    lone = evaluate(result.run_dir, {"shots": 1})
    assert (lone.calibrated_on, lone.temperature) == (None, 1)
    assert "not calibrated" in lone.notes[0]
    tuned = evaluate(result.run_dir, {"tune": True})
    assert (tuned.classes, tuned.calibrated_on.split()[1]) == (2, "validation")
    assert Conditions.of(tuned) != Conditions.of(result)


def test_a_datasets_settings_reach_it_and_tell_its_results_apart(tiny_omniglot, tmp_path):
    usual = configure(SMALL, dataset="omniglot", data_root=tiny_omniglot, steps=1, train_ways=5)
    turned, upright = run(usual, tmp_path), run(configure(vars(usual), rotations=False), tmp_path)
    assert (turned.classes, upright.classes) == (32, 8)
    assert Conditions.of(upright).dataset == upright.trained_on == "omniglot (rotations=False)"
    assert (
        evaluate(upright.run_dir, {"dataset": "digits", "ways": 3}).config["dataset_settings"] == {}
    )
    with pytest.raises(SdktError, match="rotations"):
        configure(dataset="digits", rotations=False)


@dataclass(frozen=True)
class Varying(Split):
    """Two or three ways, so that a batch of several episodes cannot be made."""

    name: str
    source: ClassSplit

    def episodes(self, protocol, seed, numbers):
        (number,) = numbers
        ways = 2 + int(self.random_state(seed, number).randint(2))
        return self.source.episodes(replace(protocol, ways=ways), seed, numbers)


class VaryingSubclass(ClassSplit):
    def episodes(self, protocol, seed, numbers):
        return super().episodes(replace(protocol, ways=2 + numbers[0] % 2), seed, numbers)


@pytest.mark.parametrize("method", ["sparse-dkt-shared", "maml"])
@pytest.mark.parametrize("subclass", [False, True])
def test_a_split_may_vary_its_ways(method, subclass, tmp_path):
    class Mine(Dataset):
        def load(self, split):
            source = Digits().load("train")
            if subclass:
                return VaryingSubclass(split, source.items, source.labels, source.class_names)
            return Varying(split, source)

    values = SMALL | {"method": method, "ways": 3, "steps": 3, "tasks_per_step": 3, "queries": 3}
    result = run(configure(values, dataset=Mine(), train_ways=3), tmp_path, dataset=Mine())
    assert (result.varying, len(result.curves["per_episode"])) == (True, 6)
    assert 2 * 3 < result.support_size < 3 * 3
    assert result.accuracy > 0.5


def test_simpleshot_centres_on_the_training_images_in_tests_and_afterwards(run_dir):
    result = evaluate(run_dir, {"strategy": "simpleshot"})
    trained, task = load_run(run_dir), Digits().load("test").minibatch(30, 0, 0)
    base = Digits().load("train")
    mean = trained.method.encode(base.items[None] / 255).mean(1)
    origin = trained.as_in(result)(task.support_x, task.support_y).origin
    assert origin[0, 0].tolist() == pytest.approx(mean[0].tolist(), abs=1e-4)
    assert evaluate(run_dir, {"strategy": "simpleshot", "origin": "support"}).nll != result.nll
