"""Batch normalisation by a task's own support set, which keeps MAML inductive."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

Statistics = dict[str, tuple[Tensor, Tensor]]


@contextmanager
def task_norm(network: nn.Module, statistics: Statistics | None = None) -> Iterator[None]:
    """Make the trainable batch norms of `network` ignore their running statistics.

    Without `statistics`, each batch is normalised by itself. With them, a layer that has no entry
    records its batch's, and a layer that has one uses it: the support set passes first, and
    queries are then normalised as it was.
    """
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)
        and (not layer.affine or layer.weight.requires_grad)
    }

    def forward(name: str, x: Tensor) -> Tensor:
        layer = layers[name]
        # On a GPU, the fused kernel asks for a memory layout, which vmap cannot tell it.
        if statistics is None and x.is_cpu:
            return batch_norm(x, None, None, layer.weight, layer.bias, True, eps=layer.eps)
        known = {} if statistics is None else statistics
        x = x.movedim(1, -1)
        if name not in known:
            mean = x.flatten(0, -2).mean(0)
            known[name] = mean, (x - mean).square().flatten(0, -2).mean(0)
        mean, variance = known[name]
        weight, bias = (layer.weight, layer.bias) if layer.affine else (1.0, 0.0)
        scale = weight * torch.rsqrt(variance + layer.eps)
        return torch.addcmul(bias - mean * scale, x, scale).movedim(-1, 1)

    for name, layer in layers.items():
        layer.forward = partial(forward, name)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers.values():
            del layer.forward
