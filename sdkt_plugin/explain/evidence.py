"""Whether the image that a head puts first is good evidence, short of fitting again without it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.explain.verdicts import parts_of_labels


@dataclass(frozen=True)
class TopEvidence:
    """Of each query's largest contribution in favour, `(queries,)`.

    Attributes:
        agrees: whether the image has the predicted class.
        likeness: the share of the other support images of its class that are less like the query.
            Chance is 0.5. NaN for the only image of a class.
        decisive: whether the label changes when that image's terms are taken out of the scores.
    """

    agrees: Tensor
    likeness: Tensor
    decisive: Tensor

    def summary(self) -> dict[str, float]:
        return {name: float(values.double().nanmean()) for name, values in vars(self).items()}


def measure_top_evidence(
    head: KernelHead, queries: Tensor, labels: Tensor, similarity: Tensor
) -> TopEvidence:
    """For one task, without its axis.

    Args:
        labels: of the support set.
        similarity: `(queries, support)`, under the encoder's own kernel, which no label has shaped.
    """
    explanation = head.explain(queries[None])
    scores = explanation.scores[0]
    predicted, each = scores.argmax(1), torch.arange(len(queries))
    place = parts_of_labels(head, explanation, predicted)[0].argmax(1)
    top = explanation.index[0, place]
    classmates = labels == labels[top, None]
    less_like = (similarity < similarity[each, top, None]) & classmates
    without = scores - explanation.contributions[0, each, place]
    return TopEvidence(
        agrees=labels[top] == predicted,
        likeness=less_like.sum(1) / (classmates.sum(1) - 1),
        decisive=without.argmax(1) != predicted,
    )
