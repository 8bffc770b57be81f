"""How many altered copies `sdkt fit` keeps with their original, and how many originals it joins.

python benchmarks/copies.py FOLDER...    # each of class folders
"""

import sys
import warnings
from collections import defaultdict
from io import BytesIO
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from PIL import Image, ImageEnhance, ImageOps
from solver_measures import print_table

from sdkt_plugin.classifier.encoder import DEFAULT_ENCODER, ImageEncoder
from sdkt_plugin.data.images import Rendering, read_image
from sdkt_plugin.data.own.copies import Sightings
from sdkt_plugin.data.own.entry import LabelledImage
from sdkt_plugin.data.own.labelled import read_labelled

CLASSES, EACH, COPIED, IMAGE_SIZE = 5, 40, 3, 112


def compressed(picture: Image.Image) -> Image.Image:
    picture.save(file := BytesIO(), "JPEG", quality=60)
    return Image.open(file)


CHANGES = {
    "JPEG at 60": compressed,
    "three quarters the size": lambda p: p.resize((p.width * 3 // 4, p.height * 3 // 4)),
    "15% darker": lambda p: ImageEnhance.Brightness(p).enhance(0.85),
    "mirrored": ImageOps.mirror,
    "3% cut off each side": lambda p: ImageOps.crop(p, round(0.03 * min(p.size))),
    "10% cut off each side": lambda p: ImageOps.crop(p, round(0.1 * min(p.size))),
}


def measure(folder: Path, encoder: ImageEncoder, scratch: Path) -> dict[str, float]:
    by_class = defaultdict(list)
    for image in read_labelled(folder):
        by_class[image.label].append(image)
    classes = [images[:EACH] for images in list(by_class.values())[:CLASSES]]
    listed, pairs = [image for images in classes for image in images], defaultdict(list)
    originals = len(listed)
    for number, (name, change) in enumerate(CHANGES.items()):
        for image in (i for images in classes for i in images[number * COPIED :][:COPIED]):
            change(read_image(image.path)).save(path := scratch / f"{len(listed)}.png")
            pairs[name].append((listed.index(image), len(listed)))
            listed.append(LabelledImage(path, image.label))
    seen = Sightings()
    squares = seen.decode(listed, encoder.rendering, encoder.side, encoder.square)
    groups, _ = seen.groups(torch.cat([features for _, features in encoder.embed(squares)]))
    found = {name: fmean(groups[a] == groups[b] for a, b in own) for name, own in pairs.items()}
    return found | {"originals that are joined": 1 - len(set(groups[:originals])) / originals}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    network = ImageEncoder.open(f"{DEFAULT_ENCODER}+patches", IMAGE_SIZE)
    network.rendering = Rendering(whole=True)
    with TemporaryDirectory() as place:
        shares = {Path(f).name: measure(Path(f), network, Path(place)) for f in sys.argv[1:]}
    kinds = next(iter(shares.values()))
    rows = [[kind, *(f"{own[kind]:.0%}" for own in shares.values())] for kind in kinds]
    print_table("Kept with the original", ["", *shares], rows)
