"""What a model of `sdkt fit` offers beyond its answers, measured on real images.

    python benchmarks/living.py suspects FOLDER    # wrong labels, beside cleanlab
    python benchmarks/living.py coverage FOLDER    # of conformal sets
    python benchmarks/living.py to-label FOLDER    # accuracy against labels, beside random choice
    python benchmarks/living.py places FOLDER      # masking the places that match
    python benchmarks/living.py refit FOLDER       # the time of a fit with a tenth more images

FOLDER and the encoder are those of domains.py.
"""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from domains import DOMAINS, ENCODER, IMAGE_SIZE, MOST_SHOTS, features_of
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from solver_measures import print_table
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from sdkt_plugin import ClassSplit, Episode, Protocol
from sdkt_plugin.classifier import fit_images, save_classifier
from sdkt_plugin.classifier.matching import Matcher
from sdkt_plugin.data.images import read_image
from sdkt_plugin.data.own.labelled import read_labelled
from sdkt_plugin.engine.assembly import build_backbone
from sdkt_plugin.explain.places import strongest
from sdkt_plugin.explain.verdicts import Item
from sdkt_plugin.fitting.conformal import HeldOutScores, false_alarms_for, label_sets
from sdkt_plugin.fitting.folds import make_folds
from sdkt_plugin.fitting.heads import DEFAULT_STRATEGY, fit_balanced, fit_calibrated, strategy_for
from sdkt_plugin.fitting.suspects import find_suspects
from sdkt_plugin.fitting.to_label import choose_to_label
from sdkt_plugin.kernels import Cosine, kernel_matrix
from sdkt_plugin.records.metrics import interval95

SETS, DRAWS, KERNEL = DOMAINS[:4], 10, Cosine(0)


def tasks(folder: Path) -> Iterator[tuple[str, list[Episode]]]:
    """Of each set, draws of all its classes at 50 shots, with up to 80 queries a class."""
    backbone = build_backbone(ENCODER, image_size=IMAGE_SIZE)
    for name in SETS:
        split: ClassSplit = features_of(name, folder, backbone)
        shots, ways = MOST_SHOTS.get(name, 50), len(split.class_names)
        protocol = Protocol(ways, shots, min(int(split.class_sizes.min()) - shots, 80))
        yield name, [split.episodes(protocol, 1, [number]) for number in range(DRAWS)]


def with_interval(values: list[float], scale: float = 100) -> str:
    return f"{scale * fmean(values):.1f} ± {scale * interval95(torch.tensor(values)):.1f}"


def cleanlab_s(features: Tensor, labels: Tensor) -> list[int]:
    """On out-of-fold probabilities of a linear probe whose cost is chosen by their likelihood."""
    from cleanlab.filter import find_label_issues

    x, y = normalize(features - features.mean(0)).numpy(), labels.numpy()
    search = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, scoring="neg_log_loss", max_iter=300)
    probe = LogisticRegression(
        C=float(torch.tensor(search.fit(x, y).C_).flatten()[0]), max_iter=300
    )
    probabilities = cross_val_predict(probe, x, y, cv=5, method="predict_proba")
    return find_label_issues(y, probabilities, n_jobs=1).nonzero()[0].tolist()


def suspects(folder: Path) -> None:
    def ours(features: Tensor, labels: Tensor) -> list[int]:
        return [each.position for each in find_suspects(KERNEL, features, labels)]

    rows = []
    for name, drawn in tasks(folder):
        for finder, find in (("sdkt fit", ours), ("cleanlab", cleanlab_s)):
            hits = listed = flipped = alarms = total = 0
            for number, task in enumerate(drawn):
                x, y, chance = task.support_x[0], task.support_y[0], torch.manual_seed(number)
                wrong, noisy = torch.randperm(len(y), generator=chance)[: len(y) // 20], y.clone()
                shift = torch.randint(1, task.ways, wrong.shape, generator=chance)
                noisy[wrong] = (y[wrong] + shift) % task.ways
                found = find(x, noisy)
                hits, listed = hits + len({*found} & {*wrong.tolist()}), listed + len(found)
                flipped, alarms, total = (
                    flipped + len(wrong),
                    alarms + len(find(x, y)),
                    total + len(y),
                )
            shares = hits / listed, hits / flipped, alarms / total
            rows.append([name, finder, *(f"{100 * share:.1f}" for share in shares)])
    print_table("5% of labels flipped", ["", "", "precision", "recall", "alarms if clean"], rows)


def coverage(folder: Path) -> None:
    rows = []
    for name, drawn in tasks(folder):
        found: dict[float, list[tuple[float, float]]] = {0.9: [], 0.95: []}
        for task in drawn:
            x, y = task.support_x[0], task.support_y[0]
            strategy = strategy_for(DEFAULT_STRATEGY, task.ways, {})
            fitted = fit_calibrated(strategy, KERNEL, x, y, make_folds(x, y))
            scores = HeldOutScores.of(fitted.held_out, fitted.head.calibration)
            new = fitted.head.predict(task.query_x)
            for wanted, own in found.items():
                threshold = scores.novelty_threshold(false_alarms_for(wanted))
                bar = scores.bar(wanted, threshold)
                sets = label_sets(new.probabilities[0], new.novelty[0] > threshold, bar).double()
                own.append(
                    (float(sets.gather(1, task.query_y.T).mean()), float(sets.sum(1).mean()))
                )
        rows.append([name])
        for own in found.values():
            held, sizes = zip(*own, strict=True)
            rows[-1] += [with_interval(list(held)), f"{fmean(sizes):.2f}"]
    print_table("Conformal sets", ["", "covered at 90", "labels", "at 95", "labels"], rows)


def to_label(folder: Path) -> None:
    """From three labels a class, in rounds of three a class, out of the support set."""

    def curve(task: Episode, chosen: bool) -> list[float]:
        x, y, count = task.support_x[0], task.support_y[0], 3 * task.ways
        known, accuracies = (y[:, None] == y).tril(-1).sum(1) < 3, []
        fit = partial(fit_balanced, strategy_for(DEFAULT_STRATEGY, task.ways, {}), KERNEL)
        for _ in range(6):
            head, rest = fit(x[known], y[known]), (~known).nonzero()[:, 0]
            accuracies.append(
                float((head.predict(task.query_x).labels == task.query_y).double().mean())
            )
            chances = head.predict(x[rest][None]).probabilities[0]
            known[rest[choose_to_label(x[rest], chances, count) if chosen else slice(count)]] = True
        return accuracies

    rows = []
    for name, drawn in tasks(folder):
        ours, random = (torch.tensor([curve(task, c) for task in drawn]) for c in (True, False))
        cells = [
            f"{100 * ours[:, n].mean():.1f} / {100 * random[:, n].mean():.1f}" for n in (1, 3, 5)
        ]
        rows.append([name, *cells, with_interval((ours - random)[:, 1:].mean(1).tolist())])
    header = ["", "6 labels a class", "12", "18", "mean lead"]
    print_table("Accuracy %: chosen / random", header, rows)


def first_of(folder: Path, start: int, stop: int, table: Path) -> Path:
    """A table of these images of each class."""
    by_class: dict[str, list[str]] = {}
    for image in read_labelled(folder):
        by_class.setdefault(image.label, []).append(f"{image.path.absolute()},{image.label}")
    table.write_text(
        "\n".join(["path,label", *(r for own in by_class.values() for r in own[start:stop])])
    )
    return table


def places(folder: Path, scratch: Path) -> None:
    """How much of the kernel between a query and its top image goes when places turn grey.

    The random places are the same shape, moved by a random shift that wraps around.
    """
    rows, chance = [], torch.manual_seed(0)
    for name in SETS:
        table = first_of(folder / name, 0, 12, scratch / "labelled.csv")
        model = fit_images(table, settings={"image_size": IMAGE_SIZE}).classifier
        encoder, matcher = model.encoder, Matcher(model.encoder, model.kept)
        new = read_labelled(first_of(folder / name, 12, 12 + 60 // len(model.classes), table))
        squares = [encoder.square(read_image(image.path)) for image in new]
        losses: dict[str, list[list[float]]] = {"query": [], "kept": []}
        for square in squares:
            ((_, features, (grid,)),) = matcher.embed([(None, square)])
            if (top := model.judge().verdicts([Item("")], features)[0].top) is None:
                continue
            theirs, vector = (
                encoder.square(read_image(Path(top.name))),
                model.head.vectors[0, model.kept.index(top)],
            )
            own, other = map(strongest, matcher.likeness(grid, top))
            for side, image, mask, partner in (
                ("query", square, own, vector),
                ("kept", theirs, other, features[0]),
            ):
                shift = torch.randint(len(mask), (2,), generator=chance).tolist()
                masks = torch.stack([mask & False, mask, mask.roll(shift, (0, 1))])[:, None]
                masked = image.masked_fill(interpolate(masks.byte(), image.shape[1:]).bool(), 128)
                ((_, changed),) = encoder.embed(enumerate(masked))
                alike = kernel_matrix(
                    model.head.kernel, changed[None], partner[None, None]
                ).flatten()
                losses[side].append((alike[0] - alike[1:]).tolist())
        rows.append([name])
        for own in losses.values():
            shown, random = torch.tensor(own).T
            rows[-1] += [
                f"{shown.mean():.3f} / {random.mean():.3f}",
                f"{(shown - random).mean():.3f} ± {interval95(shown - random):.3f}",
            ]
    header = ["", "query: shown / random", "difference", "kept: shown / random", "difference"]
    print_table("Likeness lost", header, rows)


def refit(folder: Path, scratch: Path) -> None:
    """With the default encoder at its own size, from an empty cache; saving counts."""
    os.environ["SDKT_CACHE"] = str(scratch)
    fit_images(first_of(folder / SETS[1], 40, 42, scratch / "t.csv"))  # Start-up.
    for each in (30, 33):
        table, started = first_of(folder / SETS[1], 0, each, scratch / "t.csv"), time.perf_counter()
        fitted = fit_images(table)
        save_classifier(fitted.classifier, scratch / "model", overwrite=True)
        seconds = time.perf_counter() - started
        print(f"{len(fitted.images)} images, {fitted.embedded} embedded: {seconds:.1f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as place:
        measures = {"suspects": suspects, "coverage": coverage, "to-label": to_label}
        measures |= {f.__name__: partial(f, scratch=Path(place)) for f in (places, refit)}
        measures[sys.argv[1]](Path(sys.argv[2]))
