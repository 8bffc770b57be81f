from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from sdkt_plugin import Episode, FeatureMethod, Head, PositiveFloat, Prediction, class_means


@dataclass(frozen=True)
class MeanHead(Head):
    means: Tensor

    def score(self, features: Tensor) -> Prediction:
        return Prediction(normalize(features, dim=-1) @ normalize(self.means, dim=-1).mT)


class MeanCosine(FeatureMethod):
    """A query belongs to the class whose mean is at the smallest angle."""

    @dataclass(frozen=True)
    class Settings:
        scale: PositiveFloat = 10.0

    def fit(self, features: Tensor, targets: Tensor) -> Head:
        return MeanHead(class_means(features, targets))

    def loss(self, episode: Episode) -> Tensor:
        support, query = episode.split(self.embed(episode.x))
        scores = self.fit(support, episode.support_y).score(query).scores
        return cross_entropy(self.settings.scale * scores.mT, episode.query_y)
