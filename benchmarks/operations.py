"""How many operations one training step gives a GPU. Without a GPU it counts on a simulated one.

python benchmarks/operations.py [METHOD ...]

An operation is a launch of the solver's Triton kernel, or a call of torch's dispatcher that is not
a view and has a tensor of the device as an argument or a result. Allocations count.
"""

import argparse
import json
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sdkt_plugin import Episode, build_method, registry

WAYS, SUPPORT, QUERIES, IMAGE = 5, 75, 25, (1, 28, 28)  # an episode of Omniglot
Step = Callable[[Episode], Tensor]


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        leaves = tree_leaves((args, kwargs, result))
        self.count += not op.is_view and any(isinstance(x, Tensor) and not x.is_cpu for x in leaves)
        return result


def training_step(
    name: str, image: tuple[int, ...], ways: int, device: torch.device, **settings: Any
) -> Step:
    """The loss, its gradient and AdamW's update, for a new method on Conv4."""
    method = build_method(name, image, ways, **settings).to(device)
    optimiser = torch.optim.AdamW(method.parameter_groups(1e-3, 1e-3), fused=True)

    def step(episode: Episode) -> Tensor:
        optimiser.zero_grad()
        loss = method.loss(episode)
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def step_operations(step: Step, episode: Episode) -> int:
    """For a step after the first, which also makes the optimiser's state."""
    from sdkt_plugin.rvm.backends.triton.kernel import search

    with _Counter() as counter, patch.object(search, "run", wraps=search.run) as launch:
        step(episode)
    return counter.count + launch.call_count


def method_operations(name: str, device: torch.device) -> int:
    # A step reads no value, so its count is the same for a search that stops at once.
    settings = {"tol": 1e9} if hasattr(registry.methods.load(name).Settings, "tol") else {}
    step = training_step(name, IMAGE, WAYS, device, base_classes=WAYS, **settings)
    images = torch.rand(1, SUPPORT + QUERIES, *IMAGE).split(SUPPORT, 1)
    labels = (torch.arange(SUPPORT + QUERIES)[None] % WAYS).split(SUPPORT, 1)
    episode = Episode(images[0], labels[0], images[1], labels[1], WAYS, *labels).to(device)
    step(episode)
    return step_operations(step, episode)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=registry.methods.names())
    names = parser.parse_args().methods
    if torch.cuda.is_available():
        device, context = torch.device("cuda"), nullcontext
    else:
        from simulated_gpu import DEVICE as device
        from simulated_gpu import simulated_gpu as context
    with context():
        print(json.dumps({name: method_operations(name, device) for name in names}))
