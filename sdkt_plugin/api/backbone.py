"""The interface of a backbone."""

from torch import Tensor, nn

from sdkt_plugin.base.errors import SdktError


class Backbone(nn.Module):
    """Maps inputs `(items, *input_shape)` to features `(items, out_features)`.

    Register a subclass under `sdkt.backbones`. It is built from the shape of one input.
    """

    out_features: int

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.input_shape = tuple(input_shape)


class ImageBackbone(Backbone):
    """A backbone for images in [0, 1], grey or colour, whichever it was trained on."""

    min_size = 1

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__(input_shape)
        name = type(self).__name__
        if len(input_shape) != 3:
            raise SdktError(f"{name} takes images, not inputs of shape {input_shape}; use mlp")
        if min(input_shape[1:]) < self.min_size:
            raise SdktError(f"{name} needs at least {self.min_size} px; raise image_size")

    def arrange(self, images: Tensor) -> Tensor:
        """Images with this backbone's channels, laid out channels-last, which is twice as fast."""
        channels = self.input_shape[0]
        if images.shape[1] != channels:
            images = images.mean(1, keepdim=True).expand(-1, channels, -1, -1)
        # `contiguous(memory_format=...)` leaves one channel as it is, and fails under vmap.
        pixels = images.movedim(1, -1)
        return pixels.flatten().view(pixels.shape).movedim(-1, 1)
