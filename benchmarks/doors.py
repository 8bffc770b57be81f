"""The CPU time and peak memory of every command and Python entry point, each beside a floor.

    python benchmarks/doors.py                      # print the table of the stored cells
    python benchmarks/doors.py all                  # measure everything; use an idle machine
    python benchmarks/doors.py "predict one" text   # measure the doors whose names hold either
    python benchmarks/doors.py all --rehearse       # try each door at a tiny size; store nothing

A door is measured at a usual size and at ten times it, on one thread and in a new process. It takes
turns with its floor or peer, for three rounds or half a minute, and the fastest of each counts. A
command's time includes its start, and its floor is `python -c "import torch"`. A call's time
includes no import, and its memory is what it adds to its process. It needs Linux, and
`sdkt reproduce` needs a prepared Omniglot.

Examples are generated, and each cell is stored as soon as it is measured. With --data or another
encoder, cells are only printed. --data names a folder with any of `image/` (a subfolder for each
class), `text.csv` (text, label), `table.csv` (label, and any columns) and `molecule.csv` (smiles,
label).
"""

import argparse
import json
import os
import tempfile
import time
import traceback
from dataclasses import asdict
from itertools import product
from pathlib import Path

from doors_bridges import BRIDGES
from doors_commands import COMMANDS
from doors_features import FEATURES
from doors_inputs import SCALES, Workspace
from doors_measures import Cell, Door
from doors_models import MODELS
from doors_runs import RUNS

from sdkt_plugin.base.storage import write_text

STORE = Path(__file__).parent / "results" / "doors" / "cells.json"
DOORS: list[Door] = [*COMMANDS, *MODELS, *FEATURES, *RUNS, *BRIDGES]


def stored_cells() -> list[dict]:
    return json.loads(STORE.read_text()) if STORE.exists() else []


def store(door: Door, size: str, cell: Cell) -> None:
    """Add a cell to the store, in place of any earlier one of that door and size."""
    others = [each for each in stored_cells() if (each["door"], each["size"]) != (door.name, size)]
    measured = {k: float(f"{v:.4g}") if type(v) is float else v for k, v in asdict(cell).items()}
    cells = [*others, {"door": door.name, "size": size, **measured}]
    write_text(STORE, json.dumps(cells, indent=1) + "\n")


def figures(cell: dict | None) -> list[str]:
    """Return a stored cell's size, CPU time, that time over its floor's, and memory."""
    if cell is None:
        return [""] * 4
    times = (cell["seconds"], cell["seconds"] / cell["floor_seconds"])
    rounded = [f"{float(f'{each:.3g}'):g}" for each in times]
    return [cell["amount"], *rounded, f"{cell['megabytes']:,.0f}"]


def table() -> str:
    """Return the stored cells as a Markdown table, with both sizes of a door in one row."""
    cells = {(each["door"], each["size"]): each for each in stored_cells()}
    lines = [
        "| door | against | size | s | times | MB | ten times that | s | times | MB |",
        "|---|---|---|--:|--:|--:|---|--:|--:|--:|",
    ]
    for door in DOORS:
        if usual := cells.get((door.name, "usual")):
            tenfold = cells.get((door.name, "tenfold"))
            row = [door.name, usual["floor"], *figures(usual), *figures(tenfold)]
            lines.append(f"| {' | '.join(row)} |")
    return "\n".join(lines)


def isolate(folder: Path) -> None:
    """Give this process and its children one thread, and caches of their own in `folder`."""
    os.environ["SDKT_CACHE"] = str(folder / "cache")
    os.environ["SDKT_DATA_ROOT"] = str(folder / "data-root")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"


def workspace_for(door: Door, size: str, options: argparse.Namespace) -> Workspace:
    encoders = {"image": options.image_encoder, "text": options.text_encoder}
    return Workspace(
        root=options.work,
        modality=door.modality,
        scale=SCALES[size],
        data=options.data,
        encoder=encoders.get(door.modality),
        in_this_process=options.rehearse,
    )


def measure(door: Door, size: str, options: argparse.Namespace) -> str:
    workspace = workspace_for(door, size, options)
    cell = door.measure(workspace, options.repeats)
    if workspace.is_the_default:
        store(door, size, cell)
    ours = f"{cell.seconds:.3f} s and {cell.megabytes:.0f} MB"
    return f"{cell.amount}: {ours}; {cell.floor}: {cell.floor_seconds:.3f} s"


def rehearse(door: Door, size: str, options: argparse.Namespace) -> str:
    started = time.process_time()
    door.rehearse(workspace_for(door, size, options))
    return f"ran in {time.process_time() - started:.1f} s"


def go_through(doors: list[Door], options: argparse.Namespace) -> None:
    """Try every door, even after one has failed, and end with status 1 if any did."""
    work, sizes = (rehearse, ["tiny"]) if options.rehearse else (measure, options.sizes)
    failed = []
    for size, door in product(sizes, doors):
        if size == "tenfold" and not door.grows:
            continue
        try:
            print(f"{door.name}, {work(door, size, options)}", flush=True)
        except (Exception, SystemExit):
            traceback.print_exc(limit=-3)
            failed.append(f"{door.name} at the {size} size")
    if failed:
        raise SystemExit(f"these failed: {'; '.join(failed)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help="parts of the doors' names, or all")
    add("--list", action="store_true", help="print the doors' names")
    add("--sizes", nargs="+", choices=["usual", "tenfold"], default=["usual", "tenfold"])
    add("--repeats", type=int, default=3, help="the most rounds, of which the fastest counts")
    add("--rehearse", action="store_true", help="only check that the doors run, in this process")
    add("--data", type=lambda path: Path(path).resolve(), help="a folder of labelled examples")
    add("--image-encoder", help="in place of the default")
    add("--text-encoder", help="in place of the default")
    add("--work", type=Path, help="a folder that keeps inputs, models and caches for another call")
    options = parser.parse_args()
    if options.list or not options.names:
        print("\n".join(door.name for door in DOORS) if options.list else table())
        return
    parts = [""] if options.names == ["all"] else options.names
    doors = [door for door in DOORS if any(part in door.name for part in parts)]
    if not doors:
        parser.error("no door has such a name; see --list")
    with tempfile.TemporaryDirectory() as scratch:
        options.work = (options.work or Path(scratch)).resolve()
        isolate(options.work)
        go_through(doors, options)


if __name__ == "__main__":
    main()
