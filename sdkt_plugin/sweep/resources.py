"""How much of a cluster each trial gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.config.sweep_spec import Request

# Episodes are small, so that one trial leaves most of a GPU idle.
_MAX_TRIALS_A_GPU = 4


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Share:
    """What each trial gets, and how many run at once."""

    cpus: int
    gpus: float
    slots: int = 1

    def fitting(self, node: Node) -> int:
        """How many trials the node has room for. No trial is split between two GPUs."""
        by_gpus = int(node.gpus) * int(1 / self.gpus + 1e-9) if self.gpus else math.inf
        return int(min(node.cpus // self.cpus, by_gpus))

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        return f"{self.cpus} CPU{'s' * (self.cpus > 1)}{gpus}"


def allot(request: Request, nodes: Sequence[Node], trials: int, devices: set[str]) -> Share:
    """Spread the trials over all GPUs, pack them if they are more, and share out the CPUs."""
    at_once = max(min(trials, request.max_concurrent or trials), 1)
    gpus = request.gpus
    if gpus is None:
        gpus = 0.0 if devices == {"cpu"} else _gpu_share(nodes, at_once, request.cpus or 1)
    if "cuda" in devices and not gpus:
        raise SdktError("device is cuda, but trials get no GPU; set device to auto, or add GPUs")

    def room(cpus: int) -> int:
        return sum(map(Share(cpus, gpus).fitting, nodes))

    least = request.cpus or 1
    if not room(least):
        offers = ", ".join(sorted({f"{n.cpus:g} CPUs with {n.gpus:g} GPUs" for n in nodes}))
        raise SdktError(
            f"no node has the {Share(least, gpus)} that a trial needs (nodes offer {offers}); "
            "lower resources.cpus or resources.gpus"
        )
    share = Share(least, gpus, slots=min(at_once, room(least)))
    while not request.cpus and room(share.cpus + 1) >= share.slots:
        share = replace(share, cpus=share.cpus + 1)
    return share


def _gpu_share(nodes: Sequence[Node], trials: int, cpus: int) -> float:
    with_gpus = [node for node in nodes if node.gpus and node.cpus]
    if not with_gpus:
        return 0.0
    # Ray fills one GPU before it takes the next, so smaller shares than needed leave GPUs idle.
    wanted = math.ceil(trials / sum(node.gpus for node in with_gpus))
    fed = min(int(node.cpus / cpus / node.gpus) for node in with_gpus)
    return 100 // max(min(wanted, fed, _MAX_TRIALS_A_GPU), 1) / 100
