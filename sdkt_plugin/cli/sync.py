"""`sdkt sync`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.cli import options
from sdkt_plugin.cli.output import print_json, print_table

app = typer.Typer()


@app.command()
def sync(
    paths: Annotated[list[Path], typer.Argument(help="Runs, sweeps, or folders of them.")],
    tracking_uri: options.TrackingUri = None,
    experiment: options.Experiment = None,
    as_json: options.Json = False,
) -> None:
    """Send run and sweep folders to MLflow, once each."""
    from sdkt_plugin.tracking.sync import sync

    synced = sync(paths, tracking_uri, experiment)
    if as_json:
        print_json({"folders": list(map(asdict, synced))})
    else:
        rows = [[s.folder, s.tracking_uri, str(s.sent), str(s.runs - s.sent)] for s in synced]
        print_table(["folder", "store", "runs sent", "there already"], rows, text_columns=2)
    if problems := [each.problem for each in synced if each.problem]:
        raise SdktError(
            f"{len(problems)} of {len(synced)} folders could not be sent: {problems[0]}"
        )
