"""Write docs/api.md from the docstrings: `make docs`. With `--check`, fail if it is out of date."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
INTRODUCTION = """\
# API reference

Every public name, from its docstring. `make docs` writes this page. [Adding a method](plugins.md)
shows how the names fit together.
"""
MODULES = ["", ".rvm", ".kernels", ".registry", ".estimators", ".classifier", ".sweep"]
MODULES += [".sweep.space", ".tracking", ".testing", ".easyfsl"]


def public_members(module: Any) -> Iterator[tuple[str, Any]]:
    """What a module exports or its stub imports; without either, what it defines."""
    for name, member in module.members.items():
        if module.parent is None:
            public = member.is_alias and member.target_path.startswith("sdkt_plugin.")
        else:
            public = name in module.exports if module.exports else not member.is_alias
        if public and not name.startswith("_") and not member.is_module:
            yield name, member


def signature(name: str, function: Any) -> str:
    written, starred = [], False
    for each in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not starred:
            written.append("*")
        starred |= stars == "*" or each.kind.value == "keyword-only"
        if each.name not in ("self", "cls"):
            default = "" if each.default is None or stars else f"={each.default}"
            written.append(f"{stars}{each.name}{default}")
    returns = "" if str(function.returns) == "None" else f" -> {function.returns}"
    return f"{name}({', '.join(written)}){returns}"


def prose(member: Any) -> Iterator[str]:
    for section in member.docstring.parse("google", warnings=False) if member.docstring else ():
        if section.kind.value == "text":
            yield section.value
        elif section.kind.value == "admonition":
            yield f"```pycon\n{section.value.contents}\n```"
        else:
            yield "\n".join(map(listed, section.value))


def listed(item: Any) -> str:
    name = str(getattr(item, "name", None) or item.annotation)
    if name.endswith(","):  # Of `a, b: text`, the parser takes `b` for a type.
        name += f" {item.annotation}"
    return f"- `{name}`: {' '.join(item.description.split())}"


def in_brief(member: Any) -> str:
    return ": " + " ".join(member.docstring.value.split()) if member.docstring else ""


def settings(kind: Any) -> str:
    fields = {n: m for base in reversed([kind, *kind.mro()]) for n, m in base.members.items()}
    defaults = kind.all_members["__init__"].parameters if fields else ()
    return "\n".join(
        f"- setting `{each.name}={each.default}`{in_brief(fields[each.name])}"
        for each in defaults
        if each.name != "self"
    )


def entry(name: str, member: Any) -> Iterator[str]:
    yield f"### {name}"
    if member.is_function:
        yield f"`{signature(name, member)}`"
    elif member.is_attribute:
        yield f"`{name} = {member.value}`"
    else:
        bases = [f"`{base}`" for base in member.bases if not str(base).startswith(("_", "ABC"))]
        constructor = member.all_members.get("__init__")
        made = signature(name, constructor) if constructor else name
        yield f"`{made}`" + (f", a subclass of {' and '.join(bases)}" if bases else "")
    yield from prose(member)
    if not member.is_class:
        return
    if "Settings" in member.members:
        yield settings(member.members["Settings"])
    inherited = [base for base in member.mro() if base.name.startswith(("_", "Conf", "Encoder"))]
    owners = [*reversed(inherited if member.name in ("Method", "Strategy") else []), member]
    for own, inner in {n: m for owner in owners for n, m in owner.members.items()}.items():
        if (
            not own.startswith("_")
            and (inner.docstring or inner.is_function)
            and not inner.is_class
        ):
            head = signature(own, inner) if inner.is_function else own
            yield f"**`{head}`**" + (
                ", which a subclass must write" * ("abstractmethod" in inner.labels)
            )
            yield from prose(inner)


def page() -> str:
    package = griffe.load("sdkt_plugin", search_paths=[ROOT], allow_inspection=False)
    parts = [INTRODUCTION.strip()]
    for path in MODULES:
        module = package[path[1:]] if path else package
        parts += [f"## sdkt_plugin{path}", *(prose(module) if path else ())]
        parts += [part for name, member in public_members(module) for part in entry(name, member)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit("docs/api.md is out of date; run make docs")
