"""What a fit takes over from an earlier model, and what it says about the rest."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from sdkt_plugin.backbones.pretrained import PATCHES
from sdkt_plugin.base.errors import SdktError, some, warn
from sdkt_plugin.classifier.embedding import Embedded
from sdkt_plugin.classifier.encoder import DEFAULT_ENCODER, ImageEncoder
from sdkt_plugin.classifier.image_classifier import ImageClassifier
from sdkt_plugin.data.images import PixelOptions, Rendering, choose_rendering


def continued_settings(
    earlier: ImageClassifier, settings: dict[str, Any], encoder: str | Path
) -> dict[str, Any]:
    """The earlier settings under the new ones. Another strategy has settings of its own."""
    network, name = earlier.encoder, str(encoder).removesuffix(PATCHES)
    own = {
        "image_size": network.network.backbone.input_shape[-1],
        "patches": PATCHES in network.name,
    }
    changed = [key for key in own if settings.get(key, own[key]) != own[key]]
    if Path(name).is_dir():
        same = ImageEncoder.open(name, device="cpu").weights_digest() == network.weights_digest()
    else:
        same = name in (DEFAULT_ENCODER, network.name.removesuffix(PATCHES))
    if not same:
        changed.append("--backbone")
    if changed:
        raise SdktError(f"--from brings its own encoder, {network.name}; leave out {some(changed)}")
    if settings.get("strategy", earlier.strategy) != earlier.strategy:
        return settings
    return {"strategy": earlier.strategy, **earlier.provenance.settings, **settings}


def continued_rendering(
    earlier: Rendering, paths: list[Path], asked: PixelOptions, given: dict[str, Any]
) -> Rendering:
    """Only what is `given` changes. Other bands have other levels."""
    whole = given["framing"] == "whole" if "framing" in given else earlier.whole
    if not given.keys() & {"levels", "bands"}:
        return replace(earlier, whole=whole)
    bands = asked.bands if "bands" in given else tuple(earlier.bands)
    levels = "each" if "levels" not in given and earlier.levels == "each" else asked.levels
    return choose_rendering(paths, PixelOptions(levels, bands), whole)


def is_private(earlier: ImageClassifier) -> bool:
    """Whether it was fitted without thumbnails."""
    if earlier.kept:
        return not any(item.thumbnail for item in earlier.kept)
    return bool(earlier.provenance.sizes) and not earlier.provenance.files


def warn_of_lost_images(earlier: ImageClassifier, embedded: Embedded) -> None:
    """A model holds none of its labelled images, so each fit must be given all of them."""
    known, sizes = earlier.provenance, Counter(image.label for image in embedded.images)
    if known.files:
        lost, total = len(known.files.difference(embedded.files)), len(known.files)
    else:
        total = sum(known.sizes.values())
        lost = total - sizes.total()
    advice = "to go on with them, give their folder or table too"
    if lost > 0:
        warn(f"this fit lacks {lost} of the earlier model's {total} labelled images; {advice}")
    if classes := [repr(name) for name in earlier.classes if name not in sizes]:
        warn(f"this fit lacks the earlier model's classes {some(classes, 8)}")
