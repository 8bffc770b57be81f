"""The modality of molecules, which are given as SMILES and read as Morgan count fingerprints."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sdkt_plugin.api.display import Display, Pair
from sdkt_plugin.api.modality import DisplaySize, Modality, OnnxInput, Reading, Trace
from sdkt_plugin.base.errors import SdktError

RADIUS = 2
BINS = 2**15
"""The most that int16 can number. Backbones wrap these into as few bins as they need."""
SLOTS = 128
"""The most bins that an item holds. A drug-like molecule fills about 50."""
LONGEST_SMILES = 5_000
"""RDKit walks a molecule recursively, and a far longer chain would overflow its stack."""

_REMEMBERED_READINGS = 2**18
_PICTURE_SIDES = {"large": 320, "small": 200}
_SAMPLES = ("CC(=O)Oc1ccccc1C(=O)O", "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "CCO")


class MoleculeModality(Modality):
    """Molecules that are given as SMILES, read as Morgan count fingerprints.

    An item is int16 `(2, 128)`, the form that the sparse backbones take: the bins that are in use,
    in rising order, and their counts. A count of 0 is padding.
    """

    noun = "molecule"
    defaults: ClassVar[Mapping[str, Any]] = {"backbone": "sparse-mlp", "kernel": "task-rbf"}
    default_encoder = "sparse-counts"
    default_kernel = "tanimoto"

    def read(self, value: Any) -> Tensor:
        return _item_of(_count_bins(parse_smiles(value)))

    def read_many(
        self, values: Iterable[Any], *, traced: bool = False, shown: DisplaySize | None = None
    ) -> Iterator[Reading | Exception]:
        _rdkit()  # Its absence is one error, and no fault of each molecule.

        # A table of assays lists the same molecule many times.
        @lru_cache(maxsize=_REMEMBERED_READINGS)
        def read_once(smiles: str) -> Reading:
            molecule = parse_smiles(smiles)
            counts = _count_bins(molecule)
            remarks = []
            if len(counts) > SLOTS:
                remarks.append(f"only the {SLOTS} most frequent substructures are read")
            return Reading(
                item=_item_of(counts),
                trace=_trace_of(molecule) if traced else None,
                display=_draw(molecule, smiles, shown) if shown else Display(),
                remarks=remarks,
            )

        for value in values:
            try:
                yield read_once(_as_smiles(value))
            except ValueError as error:
                yield error

    def show(self, value: Any) -> Display:
        return _draw(parse_smiles(value), _as_smiles(value), "large")

    def compare(self, pair: Pair) -> Display:
        if not (pair.query.text and pair.evidence.text):
            return Display()
        query = _bins_of_smiles(pair.query.text)
        evidence = _bins_of_smiles(pair.evidence.text)
        shared = (query & evidence).total() / (query | evidence).total()
        return Display(text=f"Tanimoto {shared:.2f}")

    def onnx_input(self, kept: Sequence[Display]) -> OnnxInput:
        return OnnxInput(
            name="fingerprints",
            preprocessing={"radius": RADIUS, "bins": BINS, "slots": SLOTS},
            samples=torch.stack([self.read(smiles) for smiles in _SAMPLES]),
        )


def parse_smiles(value: Any) -> Any:
    """Return the RDKit molecule that a SMILES describes.

    Raises:
        ValueError: with the reason, if it describes none.
    """
    smiles = _as_smiles(value)
    chem = _rdkit().Chem
    options = chem.SmilesParserParams()
    options.parseName = False  # Otherwise "C C O" is methane, with the name "C O".
    with _rdkit().rdBase.BlockLogs():
        molecule = chem.MolFromSmiles(smiles, options)
        if molecule is not None:
            return molecule
        options.sanitize = False
        options.removeHs = False
        molecule = chem.MolFromSmiles(smiles, options)
        if molecule is None:
            raise ValueError(f"{smiles!r:.60} is not valid SMILES")
        for problem in chem.DetectChemistryProblems(molecule):
            if not _is_valence_of_phosphorus(problem, molecule):
                raise ValueError(f"{smiles!r:.60} is not a valid molecule: {problem.Message()}")
        molecule.UpdatePropertyCache(strict=False)
        molecule = chem.RemoveHs(molecule, sanitize=False)
        chem.SanitizeMol(molecule, chem.SANITIZE_ALL ^ chem.SANITIZE_PROPERTIES)
        return molecule


def _is_valence_of_phosphorus(problem: Any, molecule: Any) -> bool:
    """Earlier releases of RDKit wrote phosphates as `[PH](=O)(=O)O`, and databases keep those."""
    if problem.GetType() != "AtomValenceException":
        return False
    return molecule.GetAtomWithIdx(problem.GetAtomIdx()).GetSymbol() == "P"


def _as_smiles(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"a molecule is given as SMILES text, not as {type(value).__name__}")
    smiles = value.strip()
    if not smiles:
        raise ValueError("its SMILES is empty")
    if len(smiles) > LONGEST_SMILES:
        raise ValueError(f"its SMILES is longer than {LONGEST_SMILES:,} characters")
    if not smiles.isascii():  # RDKit would drop such characters from either end.
        raise ValueError(f"{smiles!r:.60} is not valid SMILES, which is plain ASCII")
    return smiles


@lru_cache(maxsize=256)
def _bins_of_smiles(smiles: str) -> Counter[int]:
    """A report compares each of its queries with the same few kept molecules."""
    return _count_bins(parse_smiles(smiles))


def _count_bins(molecule: Any) -> Counter[int]:
    """Count the substructures of a molecule, by the bin that each is hashed to."""
    counts: Counter[int] = Counter()
    found = _morgan_generator().GetSparseCountFingerprint(molecule).GetNonzeroElements()
    for substructure, count in found.items():
        counts[substructure % BINS] += count
    return counts


def _item_of(counts: Counter[int]) -> Tensor:
    slots = sorted(counts.items())
    if len(slots) > SLOTS:
        # The sort is stable, so the lower bins win among equal counts.
        slots = sorted(sorted(slots, key=lambda slot: -slot[1])[:SLOTS])
    item = np.zeros((2, SLOTS), np.int16)
    item[:, : len(slots)] = np.array(slots).T
    return torch.from_numpy(item)


def _trace_of(molecule: Any) -> Trace:
    """Digest the canonical SMILES, which all spellings of a molecule share."""
    return Trace(hashlib.sha256(_rdkit().Chem.MolToSmiles(molecule).encode()).digest())


def _draw(molecule: Any, smiles: str, size: DisplaySize) -> Display:
    # Only drawing needs this module, which loads graphics libraries of the system.
    from rdkit.Chem.Draw import rdMolDraw2D

    canvas: Any = rdMolDraw2D.MolDraw2DCairo(_PICTURE_SIDES[size], _PICTURE_SIDES[size])
    canvas.drawOptions().includeMetadata = False
    with _rdkit().rdBase.BlockLogs():
        canvas.DrawMolecule(molecule)
    canvas.FinishDrawing()
    return Display(picture=canvas.GetDrawingText(), text=smiles)


@cache
def _morgan_generator() -> Any:
    return _rdkit().Chem.rdFingerprintGenerator.GetMorganGenerator(radius=RADIUS)


@cache
def _rdkit() -> Any:
    try:
        import rdkit.Chem.rdFingerprintGenerator
    except ImportError as error:
        raise SdktError("molecules need RDKit; run: pip install '.[molecules]'") from error
    return rdkit
