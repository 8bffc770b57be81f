"""Any head that is a dataclass of tensors, as named tensors and a tree of plain data."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.head import Head
from sdkt_plugin.api.kernel_head import Uncertainty
from sdkt_plugin.api.regression_head import Familiarity
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.storage import Format
from sdkt_plugin.fitting.earlier_head import AdaptedKernel
from sdkt_plugin.fitting.length_scale import Rescaled
from sdkt_plugin.fitting.value_calibration import ErrorGrowth
from sdkt_plugin.fitting.value_scale import ValueScale
from sdkt_plugin.kernels import TaskScaled, uncentred
from sdkt_plugin.kernels.dot_product import centred_on
from sdkt_plugin.strategies.adapted.head import VoteKernel
from sdkt_plugin.strategies.adapted.novelty import Usual
from sdkt_plugin.strategies.adapted.regression import ViewKernel
from sdkt_plugin.strategies.adapted.table.strategy import TableKernel
from sdkt_plugin.strategies.adapted.table.vote import TableVoteKernel
from sdkt_plugin.strategies.adapted.view import View

MODEL = Format("sdkt-model", 7)
"""The format of a model's file, and of an estimator's."""

_NOT_STORED = ("kept", "backend", "warm_start", "encoder")
_STORED_BASES = (Head, Uncertainty, Calibration, View, Usual, Familiarity, ValueScale, ErrorGrowth)
# The kernels that are fitted to a task, by their stored names, with the arguments that build them.
# A class stands before any that it derives from.
_FITTED_KERNELS: dict[str, tuple[type[Kernel], tuple[str, ...]]] = {
    "adapted": (AdaptedKernel, ("plain", "projection", "shares")),
    "table-vote": (TableVoteKernel, TableVoteKernel.PARTS),
    "table": (TableKernel, ("view", "linear_share")),
    "vote": (VoteKernel, VoteKernel.PARTS),
    "view": (ViewKernel, ("plain", "view", "shares")),
    "task-scaled": (TaskScaled, ("base", "factors")),
    "rescaled": (Rescaled, ("inner", "scales")),
}


def pack(value: Any, name: str, tensors: dict[str, Tensor], kernel: Kernel) -> Any:
    """Describe a head, or a part of one, as a tree of plain data.

    Args:
        value: the head or part.
        name: its place in the tree, under which its tensors are added to `tensors`.
        kernel: the encoder's, which is stored with the encoder.
    """

    def node(kind: str, parts: dict[str, Any]) -> dict[str, Any]:
        packed = {key: pack(part, f"{name}/{key}", tensors, kernel) for key, part in parts.items()}
        return {"kind": kind, "parts": packed}

    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor):
        tensors[name] = value
        return {"kind": "tensor"}
    for kind, (fitted, names) in _FITTED_KERNELS.items():
        if isinstance(value, fitted):
            return node(kind, {key: getattr(value, key) for key in names})
    if isinstance(value, Kernel) and uncentred(value) is not value:
        return node("centred", {"origin": value.origin})
    if type(value) is type(kernel):
        return {"kind": "kernel"}
    if is_dataclass(value) and type(value) in _storable():
        stored = (field.name for field in fields(value) if field.name not in _NOT_STORED)
        return node(type(value).__name__, {key: getattr(value, key) for key in stored})
    raise SdktError(
        f"a model file cannot hold this strategy's {name}, a {type(value).__name__}; choose "
        "another strategy, or keep only tensors and plain values in its head"
    )


def unpack(tree: Any, name: str, tensors: dict[str, Tensor], kernel: Kernel) -> Any:
    """Undo `pack`. It builds only classes that are loaded already, whatever the file names."""
    if not isinstance(tree, dict):
        return tree
    if (kind := tree["kind"]) in ("tensor", "kernel"):
        return tensors[name] if kind == "tensor" else kernel
    parts = {k: unpack(part, f"{name}/{k}", tensors, kernel) for k, part in tree["parts"].items()}
    if kind == "centred":
        return centred_on(kernel, parts["origin"])
    known: dict[str, Any] = {each.__name__: each for each in reversed(list(_storable()))}
    known |= {stored: fitted for stored, (fitted, _) in _FITTED_KERNELS.items()}
    return known[kind](**parts)


def _storable(bases: tuple[type, ...] = _STORED_BASES) -> Iterator[type]:
    for base in bases:
        yield base
        yield from _storable(tuple(base.__subclasses__()))
