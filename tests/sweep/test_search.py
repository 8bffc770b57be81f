import math
from statistics import mean, median

import pytest

from sdkt_plugin.sweep.search import propose

PRICE = "num_samples: 40\nspace: {price: {uniform: [0, 10]}, noise: {loguniform: [0.001, 10]}}\n"


@pytest.fixture
def search(space_of, make_result):
    """Run a search to its end, on a formula in place of training."""

    def run(text, trials=()):
        space, trials = space_of(text), list(trials)
        while trial := propose(space, trials):
            price, noise = (trial.configs[0].settings[key] for key in ("price", "noise"))
            accuracy = 1 - price / 100 - abs(math.log10(noise)) / 10
            trial.status, trial.validations = "finished", [make_result(accuracy, 50 - 4 * price)]
            trials.append(trial)
        return trials

    return run


def points(trials):
    return [trial.point for trial in trials]


def test_a_grid_search_tries_each_combination_once_however_many_trials_are_allowed(search):
    text = "search: grid\nnum_samples: 9\nspace: {price: {grid: [1, 2]}, noise: {choice: [3, 4]}}"
    assert points(search(text)) == [{"price": p, "noise": n} for p in (1, 2) for n in (3, 4)]


def test_a_random_search_ends_when_no_new_config_is_left(search):
    trials = search("num_samples: 9\nspace: {price: {choice: [1, 2, 3]}}")
    assert sorted(trial.point["price"] for trial in trials) == [1, 2, 3]


def test_the_values_of_a_grid_take_turns_while_the_rest_is_sampled(search):
    trials = search("num_samples: 5\nspace: {price: {grid: [1, 2]}, noise: {uniform: [1, 2]}}")
    assert [trial.point["price"] for trial in trials] == [1, 2, 1, 2, 1]
    assert len({trial.point["noise"] for trial in trials}) > 2


def test_a_loguniform_range_covers_every_decade(search):
    decades = {math.floor(math.log10(trial.point["noise"])) for trial in search(PRICE)}
    assert decades == {-3, -2, -1, 0}


@pytest.mark.parametrize("kind", ["random", "optuna"])
def test_a_search_taken_up_from_its_trials_goes_on_as_it_would_have(search, kind):
    text = PRICE.replace("40", "12") + f"search: {kind}"
    whole = search(text)
    assert points(search(text, whole[:8])) == points(whole)


def test_optuna_moves_towards_the_front_where_random_search_does_not(search):
    def distance(kind):
        late = search(f"{PRICE}search: {kind}")[10:]
        return mean(abs(math.log10(trial.point["noise"])) for trial in late)

    assert distance("optuna") < 0.8 * distance("random")


def test_with_a_budget_optuna_closes_in_on_the_most_vectors_that_are_allowed(search):
    late = search(f"{PRICE}search: optuna\nat_most_vectors: 20")[20:]
    assert 14 < median(trial.validation.support_vectors for trial in late) <= 20


def test_optuna_goes_on_after_trials_that_failed_or_were_stopped(search):
    text = PRICE + "search: optuna"
    earlier = search(text.replace("40", "8"))
    for trial, status in zip(earlier, ["failed", "stopped"] * 4, strict=True):
        trial.status, trial.validations = status, []
    assert len(search(text.replace("40", "10"), earlier)) == 10


def test_values_that_are_valid_only_apart_make_a_failed_trial(space_of):
    space = space_of("space: {dataset: {grid: [sinusoid]}, ways: {grid: [3]}}")
    trial = propose(space, [])
    assert (trial.status, trial.error) == ("failed", "regression has no classes; leave ways at 1")
