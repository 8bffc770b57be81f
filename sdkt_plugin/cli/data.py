"""`sdkt data`: getting datasets into torchmeta's layout."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.cli.options import DataRoot, Json

app = typer.Typer(help="Get datasets ready for use.")


@app.command()
def prepare(
    name: Annotated[str, typer.Argument(help="A dataset, as `sdkt list` names it.")],
    # An option takes one value, so the further paths of `--from a b` arrive as arguments.
    more_sources: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="PATH")] = None,
    sources: Annotated[
        list[Path] | None,
        typer.Option(
            "--from",
            metavar="PATH...",
            help="Archives, pickles or folders to convert. Without them, it is downloaded.",
        ),
    ] = None,
    data_root: DataRoot = None,
    as_json: Json = False,
) -> None:
    """Download a dataset, or convert the copy that you have, into torchmeta's layout."""
    from sdkt_plugin import registry
    from sdkt_plugin.base.storage import default_data_root

    if more_sources and not sources:
        raise SdktError(f"{more_sources[0]} follows the dataset's name; put --from before it")
    paths = [*(sources or []), *(more_sources or [])]
    folder = registry.datasets.load(name).prepare(data_root or default_data_root(), paths)
    typer.echo(json.dumps({"dataset": name, "folder": str(folder)}) if as_json else folder)
