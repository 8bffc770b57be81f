"""`sdkt list` and `sdkt check`: what is registered, and whether it behaves."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from sdkt_plugin.base.errors import SdktError, suggest
from sdkt_plugin.cli import options
from sdkt_plugin.cli.output import print_json, print_table

app = typer.Typer()


@app.command("list")
def list_registered(as_json: options.Json = False) -> None:
    """Show the registered methods, strategies, datasets, backbones, kernels and samplers."""
    from sdkt_plugin import registry

    found = {group: group.describe() for group in registry.ALL}
    if as_json:
        print_json(
            {g.group.removeprefix("sdkt."): list(map(asdict, found[g])) for g in registry.ALL}
        )
        return
    for group, listings in found.items():
        rows = [
            [
                e.name,
                ", ".join(filter(None, [e.package, e.note])),
                f"BROKEN: {e.problem}" if e.problem else e.summary,
            ]
            for e in listings
        ]
        print_table([group.kind, "package", "about"], rows, text_columns=3)
        print()


@app.command()
def check(
    method: Annotated[
        str, typer.Argument(metavar="NAME", help="A method, a strategy, a dataset or a folder.")
    ],
    kind: Annotated[
        Literal["method", "strategy", "dataset"] | None,
        typer.Option(help="Which, if several have this name."),
    ] = None,
    data_root: options.DataRoot = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check that a plugin keeps the rules of its interface. Status 1 if it does not."""
    from sdkt_plugin import registry, testing
    from sdkt_plugin.config.files import parse_assignments

    groups = (registry.methods, registry.strategies, registry.datasets)
    known = [group.kind for group in groups if method in group]
    found = kind or (known[0] if known else None)
    if found is None and not Path(method).exists():
        near = suggest(method, [name for group in groups for name in group.names()])
        raise SdktError(f"unknown method {method!r}, and no strategy or dataset either; {near}")
    found, values = found or "dataset", parse_assignments(assignments or [])
    if data_root and found == "dataset":
        values["data_root"] = data_root
    verdicts = getattr(testing, f"check_{found}")(method, **values)
    if as_json:
        print_json({found: method, "checks": list(map(asdict, verdicts))})
    else:
        rows = [[v.check, v.status, v.detail] for v in verdicts]
        print_table(["check", "status", "detail"], rows, text_columns=3)
    if any(verdict.status == "failed" for verdict in verdicts):
        raise typer.Exit(1)
