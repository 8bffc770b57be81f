"""`sdkt list`."""

from dataclasses import asdict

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
            [e.name, e.package, f"BROKEN: {e.problem}" if e.problem else e.summary]
            for e in listings
        ]
        print_table([group.kind, "package", "about"], rows, text_columns=3)
        print()
