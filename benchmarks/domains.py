"""Every kind of head on five domains, with all classes at once, fitted as `sdkt fit` fits it.

    python benchmarks/domains.py measure FOLDER    # stores each cell that is not stored yet
    python benchmarks/domains.py tables            # from what is stored, and draws the plot

FOLDER holds rsscn7, trashnet, sign-digits and cub20, each with one subfolder a class. miniImageNet
must be prepared. A head sees its support set alone: its folds choose a rival's settings, and give
every head its temperature. `rvm-adapted` has its defaults.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from own_images import FirstImages
from solver_measures import print_table
from torch import Tensor

from sdkt_plugin import Backbone, ClassSplit, Head, KernelHead, Protocol, kernel_matrix
from sdkt_plugin.base.storage import Format
from sdkt_plugin.data.own.folder import FolderDataset
from sdkt_plugin.engine.assembly import build_backbone
from sdkt_plugin.engine.splits import Splits
from sdkt_plugin.explain.evidence import measure_top_evidence
from sdkt_plugin.explain.faithfulness import measure_faithfulness
from sdkt_plugin.fitting.folds import make_folds
from sdkt_plugin.fitting.heads import fit_calibrated, strategy_for
from sdkt_plugin.kernels import Cosine, centred
from sdkt_plugin.records.metrics import auroc, classification, interval95
from sdkt_plugin.reports.plotting import figure

STORE = Path(__file__).parent / "results" / "domains"
PLOT = Path(__file__).parents[1] / "docs" / "images" / "domains.png"
CELL = Format("sdkt-domain-cell", 1)

ENCODER, IMAGE_SIZE = "hf:facebook/dinov2-small+patches", 112
DOMAINS = ("rsscn7", "trashnet", "sign-digits", "cub20", "miniimagenet")
SHOTS, DRAWS, QUERIES = (5, 20, 50), 10, 80
MOST_SHOTS = {"cub20": 40}
# A label, the strategy, and its images a class.
HEADS: list[tuple[str, str, int | None]] = [
    ("rvm-adapted, 2", "rvm-adapted", None),
    ("rvm-adapted, 1", "rvm-adapted", 1),
    ("k-medoids-adapted, 2", "k-medoids-adapted", 2),
    ("sgpr-adapted, 2", "sgpr-adapted", 2),
    ("rvm-shared, 5", "rvm-shared", 5),
    ("rvm-shared, 2", "rvm-shared", 2),
    ("rvm-shared, 1", "rvm-shared", 1),
    ("nadaraya-watson, 2", "nadaraya-watson", 2),
    ("nearest-mean", "nearest-mean", None),
    ("logistic", "logistic", None),
    ("gp", "gp", None),
]
OURS, PROBE = HEADS[0][0], "logistic"
# Fitted again without an image, in the first draw and for this many queries.
REFITTED, REFITTED_QUERIES = (OURS, "rvm-shared, 5"), 40
# The same heads on the class token alone.
WITHOUT_PATCHES = (OURS, PROBE)


def features_of(domain: str, folder: Path, backbone: Backbone) -> ClassSplit:
    dataset: Any = FolderDataset(
        folder / domain, backbone.preprocessing.resized, framing=None
    ).undivided(None)
    if domain == "miniimagenet":
        dataset = FirstImages(None, FirstImages.native_size)
    with Splits(dataset, backbone).fed("test") as fed:
        features = fed.inputs(torch.arange(len(fed.labels)))
    return ClassSplit(fed.name, features, fed.labels, fed.class_names)


def one_draw(split: ClassSplit, shots: int, number: int, head: tuple, refit: bool) -> dict:
    _, name, a_class = head
    ways, kernel = len(split.class_names), Cosine(0)
    queries = min(QUERIES, int(split.class_sizes.min()) - shots)
    episode = split.episodes(Protocol(ways, shots, queries), 0, [number])
    x, y, query_x = episode.support_x[0], episode.support_y[0], episode.query_x[0]

    def strategy(classes: int, **settings: Any) -> Any:
        budget = {"max_vectors": a_class * classes} if a_class else {}
        return strategy_for(name, classes, budget | settings)

    grid = {} if name.endswith("adapted") else strategy(ways).tuning_grid
    fitted = fit_calibrated(strategy(ways), kernel, x, y, make_folds(x, y), grid=grid)
    found = fitted.head
    row = {
        "log_probabilities": found.predict(query_x[None]).log_probabilities,
        "labels": episode.query_y,
        "images": 0.0 if found.kept is None else float(found.kept.any(2).sum()) / ways,
        "stored_values": float(found.stored_values),
        "auroc": novelty_auroc(lambda n: partial(strategy(n, **fitted.tuned).fit, kernel), episode),
    }
    if isinstance(found, KernelHead) and name != "gp":
        own = kernel_matrix(centred(kernel, x[None]), query_x[None], x[None])[0]
        row |= measure_top_evidence(found, query_x, y, own).summary()
    if refit:
        random = np.random.RandomState(number)
        some = query_x[None, random.permutation(len(query_x))[:REFITTED_QUERIES]]
        fit = partial(strategy(ways, **fitted.tuned).fit, kernel)
        moved = measure_faithfulness(fit, x[None], y[None], some, random)
        row |= {f"refit_{part}": each["score"] for part, each in moved.summary().items()}
    return row


def novelty_auroc(fitter: Callable[[int], Callable[[Tensor, Tensor], Head]], episode: Any) -> float:
    """Fitted without a third of the classes, whose queries are then the strangers."""
    known = episode.ways - episode.ways // 3
    support, inside = episode.support_y[0] < known, episode.query_y[0] < known
    head = fitter(known)(episode.support_x[:, support], episode.support_y[:, support])
    novelty = head.predict(episode.query_x).novelty
    return auroc(novelty[:, inside], novelty[:, ~inside])


def measure_head(split: ClassSplit, shots: int, head: tuple, refit: bool = False) -> dict:
    rows = [one_draw(split, shots, n, head, refit and n == 0) for n in range(DRAWS)]
    pooled = classification(
        *(torch.cat([row.pop(key) for row in rows]) for key in ("log_probabilities", "labels"))
    )
    means = {key: fmean(row[key] for row in rows if key in row) for key in rows[0]}
    return {"accuracies": pooled["curves"]["per_episode"], "ece": pooled["ece"], **means}


def measure(folder: Path) -> None:
    backbone = build_backbone(ENCODER, image_size=IMAGE_SIZE)
    for domain in DOMAINS:
        split = features_of(domain, folder, backbone)
        class_token = split.with_items(split.items.chunk(2, dim=1)[0])
        for shots in SHOTS:
            if (path := STORE / f"{domain}-{shots}.json").exists():
                continue
            most, used = shots == SHOTS[-1], min(shots, MOST_SHOTS.get(domain, shots))
            heads = {h[0]: measure_head(split, used, h, most and h[0] in REFITTED) for h in HEADS}
            for head in (h for h in HEADS if most and h[0] in WITHOUT_PATCHES):
                heads[f"{head[0]}, class token"] = measure_head(class_token, used, head)
            CELL.write_json(path, {"shots": used, "heads": heads})


def stored(shots: int) -> dict[str, list[dict]]:
    """Each head's figures on each domain."""
    cells = [CELL.read_json(STORE / f"{domain}-{shots}.json")["heads"] for domain in DOMAINS]
    return {label: [cell[label] for cell in cells] for label in cells[0]}


def accuracies(cells: list[dict]) -> Tensor:
    """In percent, `(domains, draws)`."""
    return 100 * torch.tensor([cell["accuracies"] for cell in cells])


def tables() -> None:
    found = {shots: stored(shots) for shots in SHOTS}
    for shots, heads in found.items():
        rows = []
        for label, cells in heads.items():
            own = accuracies(cells)
            gain = (own - accuracies(heads[PROBE])).mean(0)
            means = [f"{mean:.1f}" for mean in (*own.mean(1), own.mean())]
            rows.append([label, *means, f"{gain.mean():+.1f} ± {interval95(gain):.1f}"])
        print_table(f"{shots} shots", ["accuracy %", *DOMAINS, "mean", f"minus {PROBE}"], rows)

        columns = ["images", "stored_values", "ece", "auroc", "agrees", "likeness", "decisive"]
        columns += ["refit_top", "refit_random"]
        rows = [
            [label, *(spanned(cells, key) for key in columns)] for label, cells in heads.items()
        ]
        print_table(f"{shots} shots: mean (least to most) of the domains", ["", *columns], rows)
    draw(found)


def spanned(cells: list[dict], key: str) -> str:
    if key not in cells[0]:
        return "-"
    values, form = [cell[key] for cell in cells], ",.0f" if key == "stored_values" else ".3f"
    return f"{fmean(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def draw(found: dict[int, dict[str, list[dict]]]) -> None:
    with figure(PLOT, columns=2, size=(10, 4.2)) as (by_shots, by_size):
        for marker, (label, _, _) in zip("osD^v<>P*Xh", HEADS, strict=True):
            cells = found[SHOTS[-1]][label]
            means = [float(accuracies(found[shots][label]).mean()) for shots in SHOTS]
            style = {"color": "k", "zorder": 3} if label == OURS else {}
            (line,) = by_shots.plot(SHOTS, means, marker=marker, label=label, **style)
            size = fmean(cell["stored_values"] for cell in cells)
            by_size.plot(size, means[-1], marker, color=line.get_color(), label=label)
        by_shots.set(xlabel="shots", ylabel="mean accuracy on five domains, %", xticks=SHOTS)
        by_size.set(xlabel=f"stored values at {SHOTS[-1]} shots", xscale="log")
        by_size.xaxis.set_major_formatter("{x:,.0f}")
        by_size.legend(title="head, images a class", loc=(1.03, 0.1), fontsize="small")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    measuring = commands.add_parser("measure")
    measuring.add_argument("folder", type=Path)
    measuring.set_defaults(command=measure)
    commands.add_parser("tables").set_defaults(command=tables)
    options = vars(parser.parse_args())
    options.pop("command")(**options)
