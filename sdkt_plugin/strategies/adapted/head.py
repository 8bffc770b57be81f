"""The head of an adapted classifier: the kept items share one vote, each for its own class."""

from dataclasses import dataclass
from typing import Any

from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.episode import class_scores
from sdkt_plugin.api.head import Prediction
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.kernels import compared_points, squared_distances, task_values, uncentred
from sdkt_plugin.strategies.adapted.curves import likenesses
from sdkt_plugin.strategies.adapted.novelty import Usual
from sdkt_plugin.strategies.adapted.view import View

# The least share that a class gets, so that its logarithm is finite.
_LEAST_SHARE = 1e-30


class VoteKernel(Kernel):
    """`k(x, v)` is the share of the vote that the kept item `v` gets from the query `x`.

    The shares are the softmax of `p @ linear + likenesses(p, kept points) @ curved + bias`, where
    `p` is the query's point in the view. Any other `v` stands for the nearest kept item.

    Attributes:
        plain: the encoder's own kernel.
        view: the map from features to points.
        vectors: `(tasks, m, features)`, the kept items.
        linear: `(tasks, d, m)`.
        curved: `(tasks, 2 * m, m)`, or None if every task's boundaries are straight.
        bias: `(tasks, 1, m)`.
    """

    PARTS = ("plain", "view", "vectors", "linear", "curved", "bias")

    def __init__(
        self,
        plain: Kernel,
        view: View,
        vectors: Tensor,
        linear: Tensor,
        curved: Tensor | None,
        bias: Tensor,
    ) -> None:
        super().__init__()
        self.plain = plain
        self.view = view
        self.vectors = vectors
        self.linear = linear
        self.curved = curved
        self.bias = bias
        self.training = False

    def parts(self) -> dict[str, Any]:
        """Return the arguments that build this kernel."""
        return {name: getattr(self, name) for name in self.PARTS}

    def points(self, features: Tensor) -> Tensor:
        """Return the items `(tasks, items, d)` in the task's view."""
        with evaluating(self.plain):
            return self.view.points(self.plain, features)

    def unshaped(self, features: Tensor) -> Tensor:
        """Return the items as the view starts from them, but not centred on the support set."""
        with evaluating(self.plain):
            own = compared_points(uncentred(self.plain), features)
        return self.view.start(own, features)

    def logits(self, points: Tensor) -> Tensor:
        """Return the kept items' logits `(tasks, queries, m)` for queries at `points`."""
        logits = points @ self.linear + self.bias
        if self.curved is None:
            return logits
        near = likenesses(points, self.points(self.vectors), self.view.sharpness)
        return logits + near @ self.curved

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        nearest = squared_distances(x2.double(), self.vectors.double()).argmin(2)
        shares = self.logits(self.points(x1)).softmax(2)
        if diag:
            return shares.gather(2, nearest[..., None])[..., 0]
        return shares.take_along_dim(nearest[:, None], 2)


@dataclass(frozen=True, kw_only=True, eq=False)
class VoteHead(KernelHead):
    """A kernel head whose weights are the kept items' own labels, as -1 and +1.

    A kept item contributes its share of the vote to its own class, and minus that to every other.
    A class's score is thus twice its share less 1, and its logit is the share's logarithm.

    Attributes:
        usual: what novelty compares a query with.
    """

    kernel: VoteKernel
    usual: Usual

    @property
    def stored_values(self) -> Tensor:
        """The kept items with their labels and weights, the view, and what novelty needs."""
        kernel = self.kernel
        count = (self.index >= 0).sum(1).double()
        width = kernel.linear.shape[1]
        values = (
            count * (self.vectors.shape[2] + width + 2) + (3 * width + 1) + self.usual.stored_values
        )
        if kernel.curved is not None:
            values += 2 * count.square() * kernel.curved.flatten(1).any(1)
        return values + task_values(kernel.plain)

    def score(self, features: Tensor) -> Prediction:
        points = self.kernel.points(features)
        logits = self.kernel.logits(points)
        shares = logits.softmax(2) @ class_scores(self.weights, self.ways).clamp_min(0)
        unshaped = self.kernel.unshaped(features)
        return Prediction(
            scores=2 * shares - shares.sum(2, keepdim=True),
            novelty=self.usual.novelty(unshaped, logits, self.index >= 0),
            logits=shares.clamp_min(_LEAST_SHARE).log(),
        )

    def _terms(self, features: Tensor) -> tuple[Tensor, Tensor]:
        shares = self.kernel.logits(self.kernel.points(features)).softmax(2)
        return shares, class_scores(self.intercept[:, None], self.ways)
