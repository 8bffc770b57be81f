"""The method under check, and the small tasks that it is checked on."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from sdkt_plugin.api.episode import Episode
from sdkt_plugin.api.method import Method, Problem
from sdkt_plugin.backbones.conv4 import Conv4
from sdkt_plugin.data.dataset import ClassSplit, Protocol
from sdkt_plugin.data.digits import Digits

PROTOCOL = Protocol(ways=3, shots=5, queries=3)
TASKS = 2
STEPS = 12


@dataclass(frozen=True)
class Subject:
    """A method's class with its settings, on Conv4 and the training classes of `digits`."""

    kind: type[Method]
    settings: Mapping[str, Any]

    @cached_property
    def split(self) -> ClassSplit:
        return Digits().load("train")

    def tasks(self, protocol: Protocol = PROTOCOL) -> Episode:
        return self.split.episodes(protocol, seed=0, numbers=range(TASKS))

    def training_tasks(self, method: Method) -> Episode:
        return self.tasks(method.training_protocol(PROTOCOL))

    def build(self, seed: int = 0) -> Method:
        torch.manual_seed(seed)
        problem = Problem(PROTOCOL.ways, len(self.split.class_names))
        return self.kind(Conv4(tuple(self.split.items.shape[1:])), problem, **self.settings)

    def train(self, steps: int) -> tuple[Method, list[float]]:
        """A new method after some steps on one batch of tasks, and its loss before each."""
        method = self.build()
        episode, losses = self.training_tasks(method), []
        optimiser = torch.optim.Adam(method.parameter_groups(lr=1e-3, kernel_lr=1e-4))
        for _ in range(steps):
            optimiser.zero_grad()
            loss = method.loss(episode)
            if loss.requires_grad:
                loss.backward()
            optimiser.step()
            losses.append(loss.item())
        optimiser.zero_grad()
        return method, losses

    @cached_property
    def training(self) -> tuple[Method, list[float]]:
        return self.train(STEPS)

    def trained(self) -> Method:
        """A copy of the trained method. It is left in training mode, which `adapt` must handle."""
        return copy.deepcopy(self.training[0])
