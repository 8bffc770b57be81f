"""A fitted classifier of image files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from torch import Tensor

from sdkt_plugin.api.head import Head
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.progress import track
from sdkt_plugin.classifier.encoder import ImageEncoder
from sdkt_plugin.data.images import find_images, read_images
from sdkt_plugin.explain.report import Panel, Report
from sdkt_plugin.explain.verdicts import EVIDENCE_SHOWN, Item, Judge, Verdict


@dataclass(frozen=True, eq=False)
class ImageClassifier:
    """An encoder, and a head on the few images that it kept. It needs nothing of the others.

    Attributes:
        kept: the images behind the head's vectors, in their order.
        novelty_threshold: None if there were too few images to cross-validate.
        strategy: the registered name of what fitted the head.
    """

    encoder: ImageEncoder
    head: Head
    classes: Sequence[str]
    kept: Sequence[Item]
    novelty_threshold: float | None
    strategy: str = "rvm-shared"

    def predict(
        self,
        paths: Iterable[Path | str],
        *,
        evidence: int = EVIDENCE_SHOWN,
        thumbnails: bool = False,
        skip_unreadable: bool = False,
    ) -> Iterator[Verdict]:
        """A verdict for each file, and each image under each folder, a batch at a time.

        Args:
            evidence: how many contributions to keep for each image.
            thumbnails: keep a thumbnail of each image, for `report`.
        """
        encoder, files = self.encoder, _find(paths)

        def reduce(picture: Image.Image) -> tuple[bytes | None, Tensor]:
            return encoder.thumbnail(picture) if thumbnails else None, encoder.square(picture)

        read = read_images(
            map(Path, files),
            encoder.rendering,
            encoder.side,
            reduce,
            skip_unreadable=skip_unreadable,
        )
        queries = (
            (Item(str(path), thumbnail=small), square)
            for path, (small, square) in track(read, "Classifying", len(files))
        )
        judge = Judge(self.head, self.classes, self.kept, self.novelty_threshold)
        for batch, features in self.encoder.embed(queries):
            yield from judge.verdicts(batch, features, evidence)

    def report(self, verdicts: Sequence[Verdict], title: str = "Predictions") -> Report:
        """The report of some of this classifier's verdicts, for `write_html`."""
        encoder = self.encoder.name
        subtitle = f"{len(verdicts)} images, {len(self.classes)} classes, {encoder}"
        panel = Panel(title, verdicts, set(self.kept) or None)
        return Report(title, subtitle, self.classes, self.kept, [panel])


def _find(paths: Iterable[Path | str]) -> list[str]:
    """Every path is checked before the first image is read."""
    files: list[str] = []
    for path in [paths] if isinstance(paths, str | Path) else paths:
        found = list(map(str, find_images(Path(path).expanduser())))
        if not found:
            raise SdktError(f"there is no image in {path}; give image files, or folders of them")
        files += found
    return files
