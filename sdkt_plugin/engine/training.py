"""The meta-training loop: validation, best-checkpoint selection and exact resumption."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sdkt_plugin.api.dataset import Dataset, Protocol, Split
from sdkt_plugin.api.episode import Episode
from sdkt_plugin.api.method import Method
from sdkt_plugin.base.errors import DivergedError
from sdkt_plugin.base.progress import notice, progress_bar
from sdkt_plugin.base.storage import Format
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.records.result import merit
from sdkt_plugin.rvm.convergence import tally

CHECKPOINT = Format("sdkt-checkpoint", 2)

# Reading a loss makes the host wait for a GPU, so it is done only this often.
_STEPS_BETWEEN_READS = 25

Observer = Callable[[dict[str, float]], None]
"""Called after each validation with its row of the history. It may raise to stop the training."""


@dataclass
class History:
    """One row a validation: `step`, `train_loss`, and the metrics with the prefix `val_`.

    `losses`, and the counts of RVM `fits` and of the `unconverged`, are those since the last row.
    """

    rows: list[dict[str, float]] = field(default_factory=list)
    step: int = 0
    best_step: int = 0
    best_merit: float | None = None
    losses: list[float] = field(default_factory=list)
    fits: int = 0
    unconverged: int = 0
    seconds: float = 0.0


def training_protocol(config: RunConfig, method: Method) -> Protocol:
    wanted = Protocol(config.train_ways, config.train_shots, config.train_queries)
    return method.training_protocol(wanted)


class Trainer:
    """Adam with cosine decay. Step `i` depends only on the state after step `i - 1` and on `i`."""

    def __init__(
        self,
        method: Method,
        config: RunConfig,
        dataset: Dataset,
        split: Split,
        device: torch.device,
    ) -> None:
        self.method, self.config, self.dataset = method, config, dataset
        self.split, self.device = split, device
        self.protocol = training_protocol(config, method)
        groups = method.parameter_groups(config.lr, config.kernel_lr)
        self._peak_rates = [group["lr"] for group in groups]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
        self.history = History()
        self._best: dict[str, Tensor] = {}
        self._generator = torch.Generator(device)

    def draw(self, step: int) -> Episode:
        """The augmented tasks of one step, on the device."""
        count = self.config.tasks_per_step
        numbers = range(step * count, (step + 1) * count)
        episode = self.split.episodes(self.protocol, self.config.seed, numbers).to(self.device)
        if not self.config.augment or episode.support_x.ndim != 5:
            return episode
        self._generator.manual_seed(self._seed_of(step))
        images = episode.x
        images = self.dataset.augment(images.flatten(0, 1), self._generator).view_as(images)
        support, query = episode.split(images)
        return replace(episode, support_x=support, query_x=query)

    def step(self, step: int, episode: Episode) -> Tensor:
        """One update. Returns the loss, still on the device."""
        decay = (1 + math.cos(math.pi * step / self.config.steps)) / 2
        for group, peak in zip(self.optimiser.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * decay
        # For dropout and the like. The generators differ from the one that augments.
        torch.default_generator.manual_seed(self._seed_of(step) + 1)
        if self.device.type == "cuda":
            torch.cuda.manual_seed_all(self._seed_of(step) + 1)
        loss = self.method.loss(episode)
        if loss.requires_grad:
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        return loss.detach()

    def fit(
        self, validate: Callable[[], dict[str, Any]], checkpoint: Path, observer: Observer | None
    ) -> History:
        """Train from `checkpoint` if it exists, and leave the best weights in the method."""
        if checkpoint.exists():
            self._restore(checkpoint)
            notice(f"Resuming {checkpoint.parent} at step {self.history.step}")
        config, history = self.config, self.history
        started = time.perf_counter() - history.seconds
        self.method.train()
        bar = progress_bar(f"Training {config.method}", config.steps, done=history.step)
        with tally(), bar as advance:
            while history.step < config.steps:
                steps = range(history.step, self._next_pause())
                self._take(steps)
                validating = history.step % config.val_every == 0 or history.step == config.steps
                saving = validating or history.step % config.checkpoint_every == 0
                if validating:
                    self._record(validate())
                if saving:
                    history.seconds = time.perf_counter() - started
                    self._save(checkpoint)
                if validating and observer:
                    observer(history.rows[-1])
                advance(len(steps))
        self.method.load_state_dict(self._best)
        return history

    def _seed_of(self, step: int) -> int:
        # The CPU generator reads only 32 bits, so the run's seed is mixed in rather than prefixed.
        return (self.config.seed * 2654435761 + 2 * step) % 2**32

    def _next_pause(self) -> int:
        config, step = self.config, self.history.step
        reads = 1 if self.device.type == "cpu" else _STEPS_BETWEEN_READS
        periods = (reads, config.val_every, config.checkpoint_every)
        return min(config.steps, *((step // period + 1) * period for period in periods))

    def _take(self, steps: range) -> None:
        """Some steps, and only then a wait for the device."""
        history = self.history
        with tally() as fits:
            unread = [self.step(step, self.draw(step)) for step in steps]
        losses, history.step = torch.stack(unread).tolist(), steps.stop
        if not all(map(math.isfinite, losses)):
            raise DivergedError(
                f"{self.config.method} diverged: its loss is not finite by step {history.step}; "
                "lower lr"
            )
        history.losses += losses
        history.fits += fits.fits
        history.unconverged += fits.unconverged

    def _record(self, found: dict[str, Any]) -> None:
        history = self.history
        row = {"step": history.step, "train_loss": sum(history.losses) / len(history.losses)}
        if history.fits:
            row["train_unconverged"] = history.unconverged / history.fits
        history.rows.append(row | {f"val_{k}": v for k, v in found.items() if isinstance(v, float)})
        history.losses, history.fits, history.unconverged = [], 0, 0
        if history.best_merit is None or merit(found) >= history.best_merit:
            history.best_merit, history.best_step = merit(found), history.step
            self._best = {name: t.clone() for name, t in self.method.state_dict().items()}

    def _save(self, path: Path) -> None:
        tensors = {f"current/{name}": t for name, t in self.method.state_dict().items()}
        tensors |= {f"best/{name}": t for name, t in self._best.items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": t for name, t in state.items()}
        CHECKPOINT.write_tensors(path, tensors, {"history": vars(self.history)})

    def _restore(self, path: Path) -> None:
        tensors, content = CHECKPOINT.read_tensors(path)

        def under(prefix: str) -> dict[str, Tensor]:
            return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}

        self.history = History(**content["history"])
        self.method.load_state_dict(under("current/"))
        self._best = under("best/")
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in under("optimiser/").items():
            number, name = key.split("/")
            # The fused update walks a parameter and its moments in one memory order.
            parameter = self._parameters()[int(number)]
            like = torch.empty_like(parameter).copy_(tensor) if name != "step" else tensor
            state.setdefault(int(number), {})[name] = like
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
