"""The report of one test episode, under several runs or strategies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sdkt_plugin.api.encoder import Encoder
from sdkt_plugin.api.episode import Episode
from sdkt_plugin.api.head import Head
from sdkt_plugin.api.inputs import as_inputs
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.base.progress import track
from sdkt_plugin.engine.assembly import as_tested
from sdkt_plugin.engine.batch_size import room_for_a_batch, tasks_at_once
from sdkt_plugin.explain.cells import Cell, find_cells, find_lookalikes
from sdkt_plugin.explain.comparisons import with_comparisons
from sdkt_plugin.explain.contenders import Contender, choose_contenders
from sdkt_plugin.explain.estimates import EstimateMaker
from sdkt_plugin.explain.faithfulness import Faithfulness, measure_faithfulness
from sdkt_plugin.explain.report import Doubt, Panel, Report
from sdkt_plugin.explain.shown_episode import ShownEpisode, draw_episode, number_of_episode
from sdkt_plugin.explain.verdicts import Item, VerdictMaker
from sdkt_plugin.fitting.leave_one_out import leave_one_out
from sdkt_plugin.strategies.adapted.head import VoteHead


def explain_episode(
    run_dirs: Sequence[Path | str],
    number: int = 0,
    *,
    task: str | None = None,
    strategies: Sequence[str] = (),
    changes: Mapping[str, Any] | None = None,
    faithfulness_episodes: int = 1,
) -> Report:
    """Explain test episode `number`, of the first run's dataset, protocol and seed.

    Args:
        run_dirs: the folders of the runs to set side by side.
        number: that of the episode, among all of them or among those of the `task`.
        task: the name of a test task, if the dataset is a family of tasks.
        strategies: more ways to test the first run's encoder; see `choose_contenders`.
        changes: test-time keys, and settings for whichever methods and strategies have them.
        faithfulness_episodes: how many episodes, from that one on, faithfulness is a mean of.
    """
    contenders = choose_contenders(run_dirs, strategies, changes or {})
    tester = contenders[0].tester
    config = contenders[0].config
    split = tester.splits["test"]
    protocol = tester.splits.protocol(config, "test")
    if task is not None:
        number = number_of_episode(split, protocol, task, draw=number)
    shown = ShownEpisode.of(tester.splits, protocol, config.test_seed, number)

    def draw(number: int) -> Episode:
        return draw_episode(split, protocol, config.test_seed, number)[0]

    doubts = None
    if _can_spare_any_item(episode := draw(number)):
        encoder = as_tested(tester.run.method, config)
        doubts = _doubts(encoder, episode.to(tester.device), shown.classes, shown.support)
    asked = range(number, number + faithfulness_episodes)
    for_faithfulness = [each for each in asked if _can_spare_any_item(draw(each))]
    of_task = "" if shown.task is None else f"task {shown.task}, "
    backbones = " and ".join(dict.fromkeys(each.config.backbone for each in contenders))
    return Report(
        title=f"{Path(config.dataset).name}, {of_task}test episode {number}",
        subtitle=f"{shown.description}, {backbones}, seed {config.test_seed}",
        classes=shown.classes,
        support=shown.support,
        panels=[_panel(each, shown, number, for_faithfulness) for each in contenders],
        doubts=doubts,
        noun=shown.modality.noun,
    )


def _can_spare_any_item(episode: Episode) -> bool:
    """Say whether an episode has classes, each of which outlasts the loss of one support item."""
    return episode.ways is not None and int(episode.support_y[0].bincount().min()) > 1


def _panel(
    contender: Contender, shown: ShownEpisode, number: int, for_faithfulness: Sequence[int]
) -> Panel:
    """Fit one contender's head to episode `number`, and take its answers apart."""
    tester = contender.tester
    config = contender.config
    prepared = tester.prepare(config)
    method = prepared.method
    with tester.evaluator("test", config) as evaluator:
        split = evaluator.inputs_of(method)
        protocol = tester.splits.protocol(config, "test")

        def fit(inputs: Tensor, targets: Tensor) -> Head:
            return replace(evaluator.fit(method, inputs, targets), calibration=prepared.calibration)

        def draw(number: int) -> Episode:
            return draw_episode(split, protocol, config.test_seed, number)[0].to(tester.device)

        def faithfulness_of(number: int) -> Faithfulness:
            own = draw(number)
            # Another seed than the episode's own, whose first draws chose its classes.
            random = split.random_state(config.test_seed + 2**33, number)
            at_once = tasks_at_once(method, own, room_for_a_batch(tester.device))
            task = own.support_x, own.support_y, own.query_x
            return measure_faithfulness(fit, *task, random, at_once)

        episode = draw(number)
        head = fit(episode.support_x, episode.support_y)
        faithfulness = None
        if isinstance(head, KernelHead) and for_faithfulness:
            numbers = track(for_faithfulness, contender.name)
            faithfulness = Faithfulness.pool([faithfulness_of(each) for each in numbers])
        kept = None if head.kept is None else head.kept[0].any(1).nonzero()[:, 0].tolist()
        return Panel(
            name=contender.name,
            verdicts=_answers(head, method, episode, shown),
            kept=None if kept is None else {shown.support[position] for position in kept},
            faithfulness=faithfulness,
            cells=_cells(head, episode, kept or [], shown.support),
            votes=isinstance(head, VoteHead),
        )


def _answers(head: Head, encoder: Encoder, episode: Episode, shown: ShownEpisode) -> list[Any]:
    """Return a verdict or an estimate for each query, with each piece of evidence compared."""
    maker: VerdictMaker | EstimateMaker = EstimateMaker(head, shown.support)
    if shown.classes:
        maker = VerdictMaker(head, shown.classes, shown.support)
    elif episode.value_origin is not None and episode.value_unit is not None:
        origin = float(episode.value_origin[0, 0, 0])
        unit = float(episode.value_unit[0, 0, 0])
        maker = EstimateMaker(head, shown.support, origin=origin, unit=unit)
    answers: list[Any] = maker.verdicts(shown.queries, episode.query_x[0])
    if not isinstance(head, KernelHead):
        return answers

    def embed(items: Tensor) -> Tensor:
        return encoder.encode(as_inputs(items.to(episode.query_x.device))[None])[0]

    return [
        with_comparisons(
            answer, features, head=head, support=shown.support, modality=shown.modality, embed=embed
        )
        for answer, features in zip(answers, _features(head, episode.query_x), strict=True)
    ]


def _cells(
    head: Head, episode: Episode, kept: Sequence[int], support: Sequence[Item]
) -> dict[Item, Cell]:
    """Find which support items each of the `kept` ones stands for."""
    if not isinstance(head, KernelHead):
        return {}
    labels = episode.support_y[0]
    if episode.ways is None:
        labels = torch.zeros(len(support), dtype=torch.long)
    found = find_cells(head, _features(head, episode.support_x), labels, kept)
    return {
        support[position]: Cell(size=1 + len(others), others=[support[n] for n in others])
        for position, others in found.items()
    }


def _features(head: Head, inputs: Tensor) -> Tensor:
    """Return the features `(items, d)` of one task's `inputs`, which may be features already."""
    return (head.encoder(inputs) if head.encoder else inputs)[0]


def _doubts(
    encoder: Encoder, episode: Episode, classes: Sequence[str], support: Sequence[Item]
) -> list[Doubt]:
    """Return the support items that the others would label otherwise, by falling residual."""
    kernel = encoder.feature_kernel()
    labels = episode.support_y[0]
    features = encoder.encode(episode.support_x)[0]
    held_out = leave_one_out(kernel, features, labels)

    def doubt(position: int) -> Doubt:
        label = int(held_out.suggested[position])
        nearest = find_lookalikes(kernel, features, labels, position, label, held_out.contradicted)
        return Doubt(
            item=support[position],
            suggested=classes[label],
            residual=float(held_out.residuals[position]),
            lookalikes=[support[n] for n in nearest],
        )

    return [doubt(position) for position in held_out.contradicted_worst_first()]
