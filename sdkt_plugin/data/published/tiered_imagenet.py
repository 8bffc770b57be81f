"""tieredImageNet (Ren et al., 2018)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sdkt_plugin.data.published.benchmark import Photographs
from sdkt_plugin.data.published.recipes import photograph_presets

_SIDE = 84


class TieredImageNet(Photographs):
    """608 ImageNet classes at 84 px, split 351/97/160 by category; from a torchmeta root."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **Photographs.defaults,
        "image_size": _SIDE,
        "ways": 5,
        "shots": 50,
    }
    presets = photograph_presets(_SIDE)
    native_size = _SIDE
    pretraining_note = (
        "tieredImageNet's test images are taken from ImageNet, which most pretrained encoders have "
        "seen; do not compare this result with methods trained on the base classes alone"
    )
    name = folder = "tieredimagenet"
    reader = "TieredImagenet"
