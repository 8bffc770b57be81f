"""The paper's Tables 1 and 2: our figures beside the published ones, over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, NamedTuple

import torch

from sdkt_plugin.base.errors import SdktError, suggest
from sdkt_plugin.config.resolve import configure, configure_each, dataset_class
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.config.scopes import not_overridden
from sdkt_plugin.records.metrics import interval95
from sdkt_plugin.records.result import Result
from sdkt_plugin.registry import methods as registered
from sdkt_plugin.reports.result_table import number, percent


class Published(NamedTuple):
    """Accuracy in percent, its standard deviation over seeds, and support vectors a head."""

    accuracy: float
    deviation: float
    vectors: int | None


PUBLISHED = {
    "omniglot": {
        "feature-transfer": Published(99.36, 0.08, None),
        "maml": Published(95.80, 0.312, None),
        "dkt": Published(99.52, 0.211, 75),
        "metaoptnet": Published(99.46, 0.141, 13),
        "sparse-dkt": Published(99.33, 0.1, 6),
    },
    "cub": {
        "feature-transfer": Published(95.23, 0.381, None),
        "maml": Published(92.33, 1.069, None),
        "dkt": Published(93.98, 0.448, 100),
        "metaoptnet": Published(92.27, 1.313, 33),
        "sparse-dkt": Published(93.75, 0.909, 21),
    },
    "miniimagenet": {
        "feature-transfer": Published(93.13, 0.530, None),
        "maml": Published(85.63, 0.176, None),
        "dkt": Published(92.0, 0.4, 250),
        "metaoptnet": Published(89.70, 0.56, 76),
        "sparse-dkt": Published(91.08, 0.913, 14),
    },
}
METHODS = (*PUBLISHED["omniglot"], "sparse-dkt-shared", "protonet")
REFERENCE = "sparse-dkt"
SEEDS = 3

# MAML fine-tunes on the whole support set of every test episode, which outweighs all else here.
_QUICK = {"steps": 1000, "val_every": 500, "episodes": 300, "augment": False}
_QUICK_MAML = {"maml.episodes": 60, "maml.val_episodes": 5}
_QUICK_IMAGE_SIZE = 32
_FULL_PRESET = "gpu"
_TEST_KEYS = ("queries", "episodes", "val_every", "val_episodes")
_BUDGET_KEYS = ("backbone", "image_size", "steps", "augment", *_TEST_KEYS)


@dataclass(frozen=True)
class Plan:
    """The runs of a table, and how they fall short of the full budget."""

    configs: list[RunConfig]
    cuts: list[str]


@dataclass(frozen=True)
class Row:
    """One method over all seeds. Accuracies run from 0 to 1, the published ones too.

    Attributes:
        difference: the mean of this method's accuracy minus `sparse-dkt`'s, episode by episode.
    """

    method: str
    seeds: int
    episodes: int
    accuracy: float
    accuracy_ci95: float
    seed_deviation: float | None
    difference: float | None
    difference_ci95: float | None
    ece: float | None
    support_vectors: float | None
    support_vectors_per_head: float | None
    published_accuracy: float | None
    published_deviation: float | None
    published_vectors_per_head: int | None


def plan(
    name: str,
    values: Mapping[str, Any],
    methods: Sequence[str] = (),
    seeds: int | None = None,
    quick: bool = False,
) -> Plan:
    """Every method at every seed, under one of the dataset's presets if `values` name it.

    Without one, a method with the preset `paper` runs with and without that.
    """
    if name not in PUBLISHED:
        raise SdktError(f"the paper has no table for {name!r}; {suggest(name, PUBLISHED)}")
    for key in values.keys() & {"dataset", "ways", "shots"}:
        raise SdktError(f"reproduce sets {key} as the paper does; use sdkt run to change it")
    if preset := values.get("preset"):
        _check_preset(name, preset, quick)
    methods, seeds = list(methods or METHODS), seeds or (1 if quick else SEEDS)
    full = {
        method: configure(method=method, dataset=name, preset=preset and _FULL_PRESET)
        for method in methods
    }
    budget: dict[str, Any] = {}
    if quick:
        size = min(full[methods[0]].image_size or _QUICK_IMAGE_SIZE, _QUICK_IMAGE_SIZE)
        budget = _QUICK | {"image_size": size}
        if "maml" in methods:
            budget |= not_overridden(_QUICK_MAML, values)
    if "tune" not in values:
        budget |= {f"{m}.tune": True for m in methods if registered.load(m).tuning_grid}

    chosen = []
    for config in configure_each(methods, {**budget, **values, "dataset": name}):
        literal = registered.load(config.method).presets.get("paper")
        if literal and not preset:
            chosen.append(configure(config.to_dict(), **literal, preset="paper"))
        chosen.append(config)
    configs = [
        configure(config.to_dict(), seed=config.seed + offset)
        for offset in range(seeds)
        for config in chosen
    ]
    cuts = [f"seeds: {seeds} of {SEEDS}"] if seeds < SEEDS else []
    return Plan(configs, cuts + _cuts({c.method: c for c in chosen}, full))


def _check_preset(name: str, preset: str, quick: bool) -> None:
    if preset not in dataset_class(name).presets:
        raise SdktError(
            f"reproduce sets preset to one that {name} has for all methods, and {preset!r} is "
            "none; use sdkt run to change it"
        )
    if quick:
        raise SdktError(f"--quick and preset={preset} each set the budget; leave one out")


def _cuts(used: Mapping[str, RunConfig], full: Mapping[str, RunConfig]) -> list[str]:
    changed: dict[str, list[str]] = {}
    for key in _BUDGET_KEYS:
        for method, config in used.items():
            field = "total_steps" if key == "steps" else key
            now, usual = getattr(config, field), getattr(full[method], field)
            if now != usual:
                changed.setdefault(f"{key}: {now} instead of {usual}", []).append(method)
    return [
        cut if len(methods) == len(used) else f"{cut} for {', '.join(methods)}"
        for cut, methods in changed.items()
    ]


def summarise(name: str, results: Sequence[Result]) -> list[Row]:
    by_label: dict[str, list[Result]] = {}
    presets = {result.config.get("preset") for result in results}
    common = f" ({presets.pop()})" if len(presets) == 1 else ""
    for result in results:
        label = result.label.replace(common, "") + ", transductive" * result.transductive
        by_label.setdefault(label, []).append(result)
    reference = {result.seed: result for result in by_label.get(REFERENCE, [])}
    return [_row(name, label, runs, reference) for label, runs in by_label.items()]


def _row(name: str, label: str, runs: list[Result], reference: Mapping[int, Result]) -> Row:
    def mean_of(metric: str) -> float | None:
        values = [getattr(run, metric) for run in runs]
        return None if None in values else fmean(values)

    accuracies = torch.tensor([a for run in runs for a in run.curves["per_episode"]]).double()
    # Episode i of a seed is the same for all methods, so a shorter test pairs with a prefix.
    differences = [
        ours - theirs
        for run in runs
        if label != REFERENCE
        and run.seed in reference
        and run.queries == reference[run.seed].queries
        for ours, theirs in zip(
            run.curves["per_episode"], reference[run.seed].curves["per_episode"], strict=False
        )
    ]
    published = PUBLISHED[name].get(runs[0].method)
    return Row(
        method=label,
        seeds=len(runs),
        episodes=len(accuracies),
        accuracy=fmean(run.accuracy or 0.0 for run in runs),
        accuracy_ci95=interval95(accuracies),
        seed_deviation=stdev(run.accuracy or 0.0 for run in runs) if len(runs) > 1 else None,
        difference=fmean(differences) if differences else None,
        difference_ci95=interval95(torch.tensor(differences)) if differences else None,
        ece=mean_of("ece"),
        support_vectors=mean_of("support_vectors"),
        support_vectors_per_head=mean_of("support_vectors_per_head"),
        published_accuracy=published.accuracy / 100 if published else None,
        published_deviation=published.deviation / 100 if published else None,
        published_vectors_per_head=published.vectors if published else None,
    )


def table(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells. Ours have 95% intervals; the paper's, deviations over seeds."""
    header = ["method", "accuracy %", "seed SD", "paper", f"minus {REFERENCE}", "ECE"]
    header += ["distinct", "a head", "paper a head"]
    return header, [
        [
            row.method,
            percent(row.accuracy, row.accuracy_ci95),
            number(row.seed_deviation and 100 * row.seed_deviation, 2),
            percent(row.published_accuracy, row.published_deviation),
            percent(row.difference, row.difference_ci95),
            number(row.ece, 3),
            number(row.support_vectors, 1),
            number(row.support_vectors_per_head, 1),
            number(row.published_vectors_per_head, 0),
        ]
        for row in rows
    ]
