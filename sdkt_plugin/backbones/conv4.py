"""The four-layer convolutional network of the few-shot literature."""

import torch
from torch import Tensor, nn

from sdkt_plugin.api.backbone import ImageBackbone

_WIDTH = 64


class Conv4(ImageBackbone):
    """Four times a 3x3 convolution of 64 channels, batch norm, ReLU and 2x2 max-pooling."""

    min_size = 16

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__(input_shape)
        channels, height, width = input_shape
        self.blocks = nn.Sequential(*(_block(n) for n in (channels, _WIDTH, _WIDTH, _WIDTH)))
        self.blocks.to(memory_format=torch.channels_last)
        self.out_features = _WIDTH * (height // 16) * (width // 16)

    def forward(self, images: Tensor) -> Tensor:
        return self.blocks(self.arrange(images)).flatten(1)


def _block(channels: int) -> nn.Sequential:
    # ReLU and max-pooling commute, and in this order ReLU has a quarter of the work.
    return nn.Sequential(
        nn.Conv2d(channels, _WIDTH, 3, padding=1, bias=False),
        nn.BatchNorm2d(_WIDTH),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
    )
