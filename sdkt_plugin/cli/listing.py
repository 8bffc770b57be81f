"""`sdkt list` and `sdkt check`: what is registered, and whether it behaves."""

from dataclasses import asdict
from typing import Annotated

import typer

from sdkt_plugin.cli import options
from sdkt_plugin.cli.output import print_json, print_table

app = typer.Typer()


@app.command("list")
def list_registered(as_json: options.Json = False) -> None:
    """Show the registered methods, strategies, datasets, backbones and kernels."""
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
    method: Annotated[str, typer.Argument(help="A registered method.")],
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check that a method keeps the rules of the interface. Status 1 if it does not."""
    from sdkt_plugin.config.files import parse_assignments
    from sdkt_plugin.testing import CHECK_NAMES, check_method

    verdicts = check_method(method, CHECK_NAMES, **parse_assignments(assignments or []))
    if as_json:
        print_json({"method": method, "checks": list(map(asdict, verdicts))})
    else:
        rows = [[v.check, v.status, v.detail] for v in verdicts]
        print_table(["check", "status", "detail"], rows, text_columns=3)
    if any(verdict.status == "failed" for verdict in verdicts):
        raise typer.Exit(1)
