"""One of a user's labelled images."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sdkt_plugin.api.dataset import SplitName


@dataclass(frozen=True)
class LabelledImage:
    """An image file and its class. Cross-validation keeps the images of one `group` together."""

    path: Path
    label: str
    group: str | None = None
    split: SplitName | None = field(default=None, compare=False)


def labels_of(images: Iterable[LabelledImage]) -> set[str]:
    return {image.label for image in images}


def composed(text: str) -> str:
    """macOS stores an accent apart from its letter, which would make two labels of one."""
    return unicodedata.normalize("NFC", text)
