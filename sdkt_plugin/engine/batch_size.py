"""How many episodes a test adapts to at once.

Memory is counted in "values": the entries of the large tensors that a task needs. Work that can be
larger than those, such as the solver's or a search over noises, cuts itself into pieces of a fixed
size.
"""

import torch

from sdkt_plugin.api.episode import Episode
from sdkt_plugin.api.method import FeatureMethod, Method
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.base.device import batch_values
from sdkt_plugin.kernels.matrices import mapped_width

BYTES_A_VALUE = 64
"""A strategy holds up to eight copies of a value at a time, in float64."""

# Fine-tuning keeps every activation, which is many times the size of the inputs.
_ACTIVATIONS_PER_INPUT = 200


def room_for_a_batch(device: torch.device) -> int:
    """Return how many values a batch may have on a device, given what that holds now."""
    return batch_values(device, on_cpu=2**21, on_gpu=2**28, bytes_each=BYTES_A_VALUE)


def tasks_at_once(method: Method, episode: Episode, room: int) -> int:
    """Return how many tasks like those of an episode fit into `room` values, and at least one."""
    return max(room // values_of_a_task(method, episode), 1)


def values_of_a_task(method: Method, episode: Episode) -> int:
    """Count the values that a method needs to adapt to one task of an episode, and to predict.

    They are the items' inputs or features, a kernel matrix for each head, and the strategy's
    `working_values`. A method that fine-tunes has its activations in place of features, and weights
    of its own for each task. No built-in strategy forms a matrix of features by features if those
    outnumber the items.
    """
    support = episode.support_y.shape[1]
    items = support + episode.query_y.shape[1]
    inputs = episode.support_x[0, 0].numel()
    # A family's task may have thousands of queries, and only a transductive head compares those.
    compared = support if episode.task is not None and not method.transductive else items
    heads = episode.ways or episode.support_y.shape[2:].numel()
    matrices = heads * items * compared
    if isinstance(method, FeatureMethod):
        width = max(method.backbone.out_features, mapped_width(getattr(method, "kernel", None)))
        values = items * max(inputs, width) + matrices
        if isinstance(strategy := getattr(method, "strategy", None), Strategy):
            values += strategy.working_values(support, episode.ways, width)
        return values
    weights = sum(each.numel() for each in method.parameters() if each.requires_grad)
    return items * inputs * _ACTIVATIONS_PER_INPUT + weights + matrices
