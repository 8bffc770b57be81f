"""Typed settings: how methods and strategies declare them, and how values are checked."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from itertools import product
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from sdkt_plugin.base.errors import SdktError, suggest

T = TypeVar("T")


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


_Number = BeforeValidator(_refuse_bool)
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False), _Number]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False), _Number]
PositiveInt = Annotated[int, Field(gt=0), _Number]
NonNegativeInt = Annotated[int, Field(ge=0), _Number]

_adapter = cache(TypeAdapter)


def field_names(schema: Any) -> list[str]:
    return [field.name for field in fields(schema)]


def validate(schema: type[T], values: Mapping[str, Any], owner: str) -> T:
    """Build the dataclass `schema` from `values`, or say which value is wrong and why."""
    known = field_names(schema)
    for key in values:
        if key not in known:
            raise SdktError(f"{owner} has no setting {key!r}; {suggest(key, known)}")
    try:
        return _adapter(schema).validate_python(dict(values))  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        key = str(first["loc"][0]) if first["loc"] else "a value"
        subject = f"{key}={values[key]!r:.200} is not valid" if key in values else f"{key} is wrong"
        raise SdktError(f"{subject} for {owner}: {reason[:1].lower()}{reason[1:]}") from None


def as_plain_data(settings: Any) -> dict[str, Any]:
    """A settings dataclass as JSON holds it, so that it equals itself after being stored."""
    return _adapter(type(settings)).dump_python(settings, mode="json")  # type: ignore[arg-type]


def without_defaults(values: Mapping[str, Any], defaults: Any) -> dict[str, Any]:
    """The plain `values` in which some dataclass differs from its instance `defaults`."""
    usual = as_plain_data(defaults)
    return {key: value for key, value in values.items() if key not in usual or value != usual[key]}


def tuning_points(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination of a `tuning_grid`, the first values first."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


class Configurable:
    """What methods and strategies have in common: typed settings, and how to search them.

    Attributes:
        Settings: a frozen dataclass in which every field has a default.
        search_space: the default space of `sdkt sweep`, written as in a sweep's YAML.
        tuning_grid: values of test-time settings, among which `tune=true` chooses on the
            validation classes.
        regression: whether real-valued targets are supported as well as labels.
        exemptions: the checks of `sdkt check` that do not apply, each with its reason.
    """

    @dataclass(frozen=True)
    class Settings:
        pass

    search_space: ClassVar[Mapping[str, Any]] = {}
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    regression: ClassVar[bool] = False
    exemptions: ClassVar[Mapping[str, str]] = {}

    settings: Any

    def _configure(self, values: Mapping[str, Any]) -> None:
        self.settings = validate(self.Settings, values, type(self).__name__)

    def with_settings(self, **changes: Any) -> Self:
        """A copy with other test-time settings. It shares this one's weights."""
        changed = copy.copy(self)
        changed._configure({**vars(self.settings), **changes})
        return changed
