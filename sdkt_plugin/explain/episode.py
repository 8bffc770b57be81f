"""The report of one test episode, under several runs or strategies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from sdkt_plugin.api.dataset import ClassSplit
from sdkt_plugin.api.episode import Episode
from sdkt_plugin.api.head import Head
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.method import FeatureMethod
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.progress import track
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.engine.features import FeatureSplit
from sdkt_plugin.engine.tester import Tester
from sdkt_plugin.explain.contenders import choose_contenders
from sdkt_plugin.explain.faithfulness import Faithfulness, measure_faithfulness
from sdkt_plugin.explain.report import Doubt, Panel, Report
from sdkt_plugin.explain.thumbnails import tensor_thumbnail
from sdkt_plugin.explain.verdicts import Item, Judge
from sdkt_plugin.fitting.leave_one_out import leave_one_out
from sdkt_plugin.strategies.gp import ExactGP


def explain_episode(
    run_dirs: Sequence[Path | str],
    number: int = 0,
    *,
    strategies: Sequence[str] = (),
    changes: Mapping[str, Any] | None = None,
    faithfulness_episodes: int = 1,
) -> Report:
    """Explain test episode `number`, of the first run's dataset, protocol and seed.

    Args:
        strategies: more ways to test the first run's encoder; see `choose_contenders`.
        changes: test-time keys, and settings for whichever methods and strategies have them.
        faithfulness_episodes: how many episodes, from that one on, faithfulness is a mean of.
    """
    contenders = choose_contenders(run_dirs, strategies, changes or {})
    tester, config = contenders[0].tester, contenders[0].config
    split = _test_split(tester)
    episode = _draw(tester, config, number)
    assert episode.support_index is not None
    assert episode.query_index is not None
    images = split.source if isinstance(split, FeatureSplit) else split
    support, queries = (_items(images, i[0]) for i in (episode.support_index, episode.query_index))
    names = dict(zip(episode.support_y[0].tolist(), support, strict=True))
    classes = [str(names[label].label) for label in sorted(names)]

    panels = []
    for contender in contenders:
        trial = _Trial(contender.tester, contender.config)
        head, inputs = trial.adapt(number)
        kept = faithfulness = None
        if head.kept is not None:
            kept = {support[i] for i in head.kept[0].any(1).nonzero()[:, 0].tolist()}
        # With one shot, leaving out an image would leave out its class.
        if isinstance(head, KernelHead) and config.shots > 1 and faithfulness_episodes:
            numbers = track(range(number, number + faithfulness_episodes), contender.name)
            faithfulness = Faithfulness.pool([trial.faithfulness(n) for n in numbers])
        verdicts = Judge(head, classes, support).verdicts(queries, inputs)
        panels.append(Panel(contender.name, verdicts, kept, faithfulness))
    return Report(
        title=f"{Path(config.dataset).name}, test episode {number}",
        subtitle=f"{config.ways}-way {config.shots}-shot, {config.backbone}, seed {config.seed}",
        classes=classes,
        support=support,
        panels=panels,
        doubts=_doubts(tester, episode, classes, support) if config.shots > 1 else None,
    )


class _Trial:
    """A method as its test prepares it. Where it can, it adapts to features computed once."""

    def __init__(self, tester: Tester, config: RunConfig) -> None:
        self.tester, self.config = tester, config
        self.method, _, self.calibration = tester.prepare(config)

    def adapt(self, number: int) -> tuple[Head, Tensor]:
        """The head of an episode, and the queries as it takes them."""
        support, labels, queries = self._inputs(number)
        return self._fit(support, labels), queries[0]

    def faithfulness(self, number: int) -> Faithfulness:
        # Another seed than the episode's own, whose first draws chose its classes.
        random = _test_split(self.tester).random_state(self.config.seed + 2**33, number)
        return measure_faithfulness(self._fit, *self._inputs(number), random)

    def _inputs(self, number: int) -> tuple[Tensor, Tensor, Tensor]:
        episode = _draw(self.tester, self.config, number)
        x = self.method.encode(episode.x) if isinstance(self.method, FeatureMethod) else episode.x
        support, queries = episode.split(x)
        return support, episode.support_y, queries

    def _fit(self, support: Tensor, labels: Tensor) -> Head:
        method = self.method
        with evaluating(method):
            fit = method.fit if isinstance(method, FeatureMethod) else method.adapt
            return replace(fit(support, labels), calibration=self.calibration)


def _test_split(tester: Tester) -> ClassSplit:
    split = tester.data.split("test")
    if not isinstance(split, ClassSplit):
        raise SdktError(
            f"the test split of {tester.config.dataset} is no ClassSplit, so it has no items to "
            "show; choose another with --dataset"
        )
    return split


def _draw(tester: Tester, config: RunConfig, number: int) -> Episode:
    protocol = tester.data.protocol(config, "test")
    return _test_split(tester).episodes(protocol, config.seed, [number]).to(tester.device)


def _items(split: ClassSplit, index: Tensor) -> list[Item]:
    return [
        Item(f"test item {i}", split.class_names[int(split.labels[i])], tensor_thumbnail(item))
        for i, item in zip(index.tolist(), split.inputs(index), strict=True)
    ]


def _doubts(
    tester: Tester, episode: Episode, classes: Sequence[str], support: Sequence[Item]
) -> list[Doubt]:
    """The support items that the others would label otherwise, by falling residual."""
    encoder: Any = tester.run.method.under(ExactGP())
    labels = episode.support_y[0]
    held_out = leave_one_out(encoder.kernel, encoder.encode(episode.support_x)[0], labels)
    suggested = held_out.scores.argmax(1)
    return [
        Doubt(support[i], classes[int(suggested[i])], float(held_out.residuals[i]))
        for i in held_out.residuals.argsort(descending=True).tolist()
        if suggested[i] != labels[i]
    ]
