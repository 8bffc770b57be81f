"""The small perceptron of the sinusoid benchmark."""

import math

from torch import Tensor, nn

from sdkt_plugin.backbones.backbone import Backbone


class MLP(Backbone):
    """Two hidden layers of 40 ReLU units on the flattened input."""

    out_features = 40

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__(input_shape)
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Linear(math.prod(input_shape), self.out_features),
            nn.ReLU(),
            nn.Linear(self.out_features, self.out_features),
            nn.ReLU(),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs)
