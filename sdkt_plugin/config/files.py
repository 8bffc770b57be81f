"""Values as people write them: YAML files, and `key=value` on the command line."""

import re
import warnings
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from sdkt_plugin.base.errors import SdktError, SdktWarning, suggest


class _Loader(yaml.SafeLoader):
    """Safe YAML in which `1e-3` is a number, `010` is ten, and a repeated key is a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"{key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        return int(node.value) if node.value.isdigit() else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file, in UTF-8 or UTF-16 and with any line endings."""
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise SdktError(f"cannot read {path}: {error.strerror}; check the path") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SdktError(f"{path}{line}: {error.problem}; mend the YAML there") from error
    except (yaml.YAMLError, ValueError) as error:
        raise SdktError(f"{path} is not readable YAML ({error}); save it as UTF-8") from error
    if not isinstance(content, dict | None):
        raise SdktError(f"{path} holds no mapping; write one 'key: value' a line")
    return content or {}


def shipped(package: str) -> dict[str, Path]:
    """The YAML files of one of our packages, by name."""
    files = resources.files(package).iterdir()
    return {Path(f.name).stem: Path(str(f)) for f in files if f.name.endswith(".yaml")}


def read_named(source: Path | str, kind: str, package: str) -> tuple[Path, dict[str, Any]]:
    """The path and content of a YAML file, or of the one of that name in `package`."""
    path, ours = Path(source), shipped(package)
    if not path.is_file():
        if path.stem not in ours or path.parent.name not in ("", package.rpartition(".")[2]):
            near = suggest(str(source), ours)
            raise SdktError(f"{str(source)!r} is neither a file nor a shipped {kind}; {near}")
        path = ours[path.stem]
    return path, read_yaml(path)


def format_assignments(values: Mapping[str, Any]) -> str:
    """Values as `--set` takes them."""
    return " ".join(f"{key}={value}" for key, value in values.items())


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`["price=5", "dkt.noise=1e-2"]` as a mapping, each value read as YAML."""
    values: dict[str, Any] = {}
    texts: dict[str, str] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise SdktError(f"--set {assignment!r} is incomplete; write --set key=value")
        if texts.setdefault(key, text) != text:
            message = f"--set {key}={text} replaces the earlier {key}={texts[key]}"
            warnings.warn(message, SdktWarning, stacklevel=2)
        try:
            values[key] = None if text.lower() == "none" else yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError):
            values[key] = text
    return values
