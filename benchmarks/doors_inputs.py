"""The examples, models and runs that the doors of `doors.py` work on."""

import csv
import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from doors_measures import run_python, run_sdkt_here
from PIL import Image

from sdkt_plugin.base.storage import default_data_root, fingerprint

SCALES = {"tiny": 0.2, "usual": 1, "tenfold": 10}
NUMBERS = "numbers"
"""In place of a modality: a table with a number to predict, whose classes are a family's tasks."""
NOUNS = {"image": "images", "text": "texts", "table": "rows", "molecule": "molecules"}
NOUNS[NUMBERS] = "rows"
FEATURES_OF_NUMBERS = [*(f"x{n}" for n in range(8)), "site"]
COLUMN_FLAGS = {
    "image": [],
    "text": ["--text-column", "text", "--label-column", "label"],
    "table": ["--label-column", "label"],
    "molecule": ["--smiles-column", "smiles", "--label-column", "label"],
    NUMBERS: ["--value-column", "value", "--feature-columns", ",".join(FEATURES_OF_NUMBERS)],
}
EXAMPLES = 60
STEPS = 50
CLASSES = 6
CLASSES_OF_A_RUN = 20
EXAMPLES_A_CLASS_OF_A_RUN = 8
BENCH_METHODS = ("sparse-dkt-shared", "protonet")
BENCH_SEEDS = (0, 1)
BENCH_SHOTS = 5
USERS_DATA_ROOT = default_data_root()
"""Where `sdkt data prepare` puts datasets, as it is before the benchmark isolates itself."""

WORDS = """card bank money train ticket late room hotel book table order food music song play alarm
wake light door rain weather bill phone call friend mail send car fuel road map doctor pain tooth
flight bag seat shop price refund""".split()  # noqa: SIM905
FILLERS = ["the", "my", "is", "why", "can", "you", "please", "a", "not", "today", "for", "how"]
RINGS = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "c1ccsc1", "C1CCNCC1"]
GROUPS = ["F", "Cl", "N#C", "OC(=O)"]
LINKS = ["C", "CC", "CO", "CN", "C(C)", "C(=O)C", "CS", "C(O)"]

Random = np.random.Generator


def _image(label: int, random: Random) -> Image.Image:
    """Draw smooth random colours around a tint of the class's own."""
    tint = np.random.default_rng(label).integers(0, 128, 3)
    coarse = (tint + random.integers(0, 128, (6, 8, 3))).astype(np.uint8)
    return Image.fromarray(coarse).resize((640, 480), Image.Resampling.BICUBIC)


def _text(label: int, random: Random) -> dict[str, Any]:
    words = [*WORDS[2 * label : 2 * label + 2], *random.choice(FILLERS, random.integers(4, 16))]
    return {"text": " ".join(random.permutation([*words, random.choice(WORDS)]))}


def _row(label: int, random: Random) -> dict[str, Any]:
    numbers = 0.7 * np.random.default_rng(label).normal(size=16) + random.normal(size=16)
    row: dict[str, Any] = {f"x{n}": round(number, 3) for n, number in enumerate(numbers)}
    return row | {"site": random.choice(["north", "south", "west"])}


def _row_with_a_number(label: int, random: Random) -> dict[str, Any]:
    row = _row(label, random)
    value = np.sin(row["x0"]) + row["x1"] * row["x2"] + random.normal(scale=0.2)
    return row | {"value": round(value, 3)}


def _molecule(label: int, random: Random) -> dict[str, Any]:
    group, ring = divmod(label, len(RINGS))
    chain = "".join(random.choice(LINKS, random.integers(3, 9)))
    return {"smiles": GROUPS[group] + chain + RINGS[ring]}


GENERATORS = {"image": _image, "text": _text, "table": _row, "molecule": _molecule}
GENERATORS[NUMBERS] = _row_with_a_number


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """The files of one modality at one size. Each is made when it is first asked for.

    Attributes:
        scale: the size, as a multiple of the usual one.
        data: a folder with examples to use in place of generated ones.
        encoder: in place of the modality's default.
        in_this_process: whether commands run here, as in a rehearsal.
    """

    root: Path
    modality: str
    scale: float
    data: Path | None = None
    encoder: str | None = None
    in_this_process: bool = False

    def scaled(self, usual: int) -> int:
        return max(round(usual * self.scale), 1)

    @property
    def is_the_default(self) -> bool:
        """Whether the examples are generated, and the encoder is the modality's own."""
        return self._given is None and self.encoder is None

    @property
    def labelled(self) -> Path:
        """A folder or table of labelled examples."""
        return self._examples("labelled", lambda: self._drawn(part=0))

    @property
    def new(self) -> Path:
        """As many other examples of the same classes."""
        return self._examples("new", lambda: self._drawn(part=1))

    @property
    def one(self) -> Path:
        """A folder or table with just one of those."""

        def first() -> dict[str, list[Any]]:
            label, examples = next(iter(self._drawn(part=1).items()))
            return {label: examples[:1]}

        return self._examples("one", first)

    @property
    def episodic(self) -> Path:
        """Generated examples of enough classes for a run's three splits."""
        return self._examples(
            "episodic", lambda: self._generated(CLASSES_OF_A_RUN, EXAMPLES_A_CLASS_OF_A_RUN, seed=2)
        )

    @property
    def fit_flags(self) -> list[str]:
        encoder = ["--encoder", self.encoder] if self.encoder else []
        return [*COLUMN_FLAGS[self.modality], *encoder, "--device", "cpu"]

    @property
    def episode_flags(self) -> list[str]:
        episodes = ["--episodes", str(self.scaled(STEPS))]
        sizes = "--support 5" if self.modality == NUMBERS else "--ways 3 --shots 3 --queries 3"
        return [*sizes.split(), *episodes, "--device", "cpu"]

    @property
    def run_flags(self) -> list[str]:
        """The flags of a short training and its test. Images get the default Conv4."""
        backbone = ["--backbone", self.encoder] if self.encoder and self.modality == "text" else []
        training = ["--method", "sparse-dkt-shared", "--steps", str(self.scaled(STEPS))]
        dataset = ["--dataset", str(self.episodic), *COLUMN_FLAGS[self.modality]]
        support = "train_shots=3"
        if self.modality == NUMBERS:
            dataset += ["--task-column", "label"]
            support = "train_support=5"
        for setting in (support, "train_queries=3", f"val_episodes={self.scaled(10)}"):
            training += ["--set", setting]
        return [*dataset, *backbone, *training, *self.episode_flags]

    @property
    def model(self) -> Path:
        """A model of the `labelled` examples. Fitting it fills the caches."""
        words = ["fit", str(self.labelled), *self.fit_flags, "--out"]
        return self._output("model.sdkt", words)

    @property
    def exported(self) -> Path:
        """That model's ONNX file."""
        return self._output("model.onnx", ["export", str(self.model), "--out"])

    @property
    def runs(self) -> Path:
        """A folder with one run on the `episodic` examples, and no MLflow store."""
        return self._output("runs", ["run", *self.run_flags, "--no-tracking", "--out"])

    @property
    def run(self) -> Path:
        return next(self.runs.glob("*/weights.safetensors")).parent

    @property
    def bench(self) -> Path:
        """The file of a bench of two methods on the embedded digits."""
        plan = {"methods": BENCH_METHODS, "train": "digits", "seeds": BENCH_SEEDS}
        sizes = {"protocols": [{"shots": BENCH_SHOTS}], "config": self.bench_sizes}
        path = self._folder / "bench.yaml"
        path.write_text(json.dumps(plan | sizes))
        return path

    @property
    def bench_sizes(self) -> dict[str, int]:
        steps = self.scaled(STEPS)
        return {"steps": steps, "episodes": steps, "val_episodes": self.scaled(10)}

    @property
    def bench_runs(self) -> Path:
        """The run folders of that bench, with their MLflow store."""
        return self._output("bench-runs", ["bench", str(self.bench), "--out"])

    @property
    def bench_store(self) -> str:
        return f"sqlite:///{self.bench_runs / 'mlflow.db'}"

    @property
    def bench_results(self) -> Path:
        words = ["results", "export", "--out", str(self.bench_runs), str(self.bench)]
        return self._output("results.json", words)

    @property
    def reproduction_flags(self) -> list[str]:
        """The flags of a short training on the user's own Omniglot, with its tests."""
        sizes = [f"--set={key}={value}" for key, value in self.bench_sizes.items()]
        return [*sizes, "--data-root", str(USERS_DATA_ROOT), "--device", "cpu"]

    @property
    def letters(self) -> Path:
        """A file in the layout of UCI's letter table, for `sdkt data prepare`."""
        random = np.random.default_rng(0)
        rows = [
            ",".join([chr(ord("A") + number % 26), *map(str, random.integers(16, size=16))])
            for number in range(self.scaled(2000))
        ]
        path = self._folder / "letter-recognition.data"
        path.write_text("\n".join(rows) + "\n")
        return path

    @property
    def _folder(self) -> Path:
        inputs = fingerprint([str(self._given), self.encoder])[:8]
        folder = self.root / f"{self.modality}-{self.scale}-{inputs}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def _suffix(self) -> str:
        return "" if self.modality == "image" else ".csv"

    @property
    def _given(self) -> Path | None:
        path = self.data and self.data / f"{self.modality}{self._suffix}"
        return path if path and path.exists() else None

    def _output(self, name: str, words: list[str]) -> Path:
        """Return a file or folder, after running the command whose last word it is if need be."""
        path = self._folder / name
        if path.exists():
            return path
        if self.in_this_process:
            run_sdkt_here([*words, str(path)], self._folder, {})
        else:
            used = run_python(["-m", "sdkt_plugin", *words, str(path)], self._folder, {})
            print(f"(the {self.modality} {name} took {used.seconds:.1f} s)", file=sys.stderr)
        return path

    def _examples(self, name: str, find: Callable[[], Mapping[str, list[Any]]]) -> Path:
        """Return a folder or table, after writing the examples of each class if need be."""
        path = self._folder / f"{name}{self._suffix}"
        if path.exists():
            return path
        examples = [(label, each) for label, own in find().items() for each in own]
        if self.modality != "image":
            rows = [{**each, "label": label} for label, each in examples]
            with path.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, list(rows[0]))
                writer.writeheader()
                writer.writerows(rows)
            return path
        for number, (label, image) in enumerate(examples):
            (path / label).mkdir(parents=True, exist_ok=True)
            if isinstance(image, Path):
                shutil.copy(image, path / label)
            else:
                image.save(path / label / f"{number}.jpg")
        return path

    def _drawn(self, part: int) -> Mapping[str, list[Any]]:
        """Return by class the first or the second set of examples, given or generated."""
        if self._given is None:
            return self._generated(CLASSES, self.scaled(EXAMPLES) // CLASSES, seed=part)
        largest = sorted(_read(self._given).items(), key=lambda pair: -len(pair[1]))[:CLASSES]
        each = self.scaled(EXAMPLES) // len(largest)
        if len(largest[-1][1]) <= each:
            raise SystemExit(f"{self._given} needs more than {each} examples in each class")
        # Where a class is too small for two sets, the new examples overlap the labelled ones.
        return {label: own[-each:] if part else own[:each] for label, own in largest}

    def _generated(self, classes: int, each: int, seed: int) -> dict[str, list[Any]]:
        random = np.random.default_rng([seed, each])
        generate = GENERATORS[self.modality]
        return {f"class{n}": [generate(n, random) for _ in range(each)] for n in range(classes)}


def _read(given: Path) -> dict[str, list[Any]]:
    """Return by class the files of a folder, or the rows of a table."""
    if given.is_dir():
        return {each.name: sorted(each.iterdir()) for each in sorted(given.glob("*/"))}
    rows = defaultdict(list)
    with given.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            rows[row.pop("label")].append(row)
    return rows
