"""Early stopping, by Ray Tune's ASHA. Like `cluster`, it is imported after `ray_setup.prepare`."""

from collections import defaultdict
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.config.sweep_spec import Asha
from sdkt_plugin.records.conditions import Conditions
from sdkt_plugin.records.result import merit
from sdkt_plugin.records.trial import Trial


def standing_of(row: dict[str, float], config: RunConfig, transductive: bool) -> dict[str, Any]:
    """What ASHA judges by. It is not asked about a trial whose training is already done."""
    if row["step"] >= config.total_steps:
        return {}
    # Each stage has rungs of its own, or a long first one would pass them all.
    stage = int(row.get("stage", 0))
    step = row["step"] - sum(earlier.steps or 0 for earlier in config.stages()[:stage])
    league = repr((Conditions.asked_by(vars(config), "val", transductive), stage))
    vectors = row.get("val_support_vectors", config.ways * config.shots)
    return {"league": league, "step": step, "merit": merit(row, prefix="val_"), "vectors": vectors}


class Leagues(FIFOScheduler):
    """One ASHA for each set of conditions, so that no trial is stopped for its harder task.

    It spares a trial that no other at its step matches in both accuracy and sparsity.
    """

    def __init__(self, asha: Asha, probes: Sequence[RunConfig], trials: Sequence[Trial]) -> None:
        super().__init__()
        self._points: dict[Any, dict[str, tuple[float, float]]] = defaultdict(dict)
        grace = asha.grace_steps or min(
            (s.val_every or 1 for c in probes for s in c.stages()), default=1
        )
        self._leagues: dict[str, Any] = defaultdict(
            lambda: ASHAScheduler(
                time_attr="step",
                metric="merit",
                mode="max",
                max_t=max(grace, *(config.total_steps for config in probes)),
                grace_period=grace,
                reduction_factor=asha.reduction_factor,
                stop_last_trials=False,
            )
        )
        # A resumed sweep goes on with the standards it had set. A shared training counts once.
        for trial in {repr(each.trainings or each.number): each for each in trials}.values():
            for row in trial.rows if trial.ended else ():
                standing = standing_of(
                    row, (trial.trainings or trial.configs)[0], trial.transductive
                )
                self.on_trial_result(None, SimpleNamespace(trial_id=trial.name), standing)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "league" not in result:
            return self.CONTINUE
        league = self._leagues[result["league"]]
        league.on_trial_add(tune_controller, trial)
        decision = league.on_trial_result(tune_controller, trial, result)
        others = self._points[result["league"], result["step"]]
        others.pop(trial.trial_id, None)
        own = result["merit"], result["vectors"]
        matched = any(
            quality >= own[0] and vectors <= own[1] for quality, vectors in others.values()
        )
        others[trial.trial_id] = own
        return decision if matched else self.CONTINUE

    def __reduce__(self) -> Any:
        return FIFOScheduler, ()
