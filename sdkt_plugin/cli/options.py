"""The flags that several commands share."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option
from typer.core import TyperCommand

from sdkt_plugin.base.errors import SdktError

if TYPE_CHECKING:
    from sdkt_plugin.tracking import Tracker

RunDir = Annotated[Path, Argument(help="A folder that sdkt run made.", show_default=False)]

Methods = Annotated[list[str] | None, Option("--method", help="A method; may be repeated.")]
Strategy = Annotated[str | None, Option(help="Test under this strategy instead of the method's.")]
Dataset = Annotated[str | None, Option(help="A dataset's name, or a folder of images.")]
DataRoot = Annotated[Path | None, Option(help="The torchmeta root; else $SDKT_DATA_ROOT.")]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out the images that cannot be read.")
]
Backbone = Annotated[str | None, Option(help="conv4, resnet12, mlp, timm:NAME or hf:NAME.")]
Ways = Annotated[int | None, Option(help="Classes in a test task.")]
Shots = Annotated[int | None, Option(help="Support items a class.")]
Queries = Annotated[int | None, Option(help="Query items a class.")]
Steps = Annotated[int | None, Option(help="Meta-training steps; 0 trains nothing.")]
Episodes = Annotated[int | None, Option(help="Test episodes.")]
Seed = Annotated[int | None, Option(help="Decides the starting weights and every episode.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
Split = Annotated[Literal["val", "test"], Option(help="The classes to test on.")]
Out = Annotated[Path, Option(help="The folder that run folders go into.")]
TrackingUri = Annotated[str | None, Option(help="An MLflow URI; else SQLite beside the runs.")]
Experiment = Annotated[str | None, Option(help="The MLflow experiment; else sdkt.")]
NoTracking = Annotated[bool, Option("--no-tracking", help="Send nothing to MLflow.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A YAML file of keys and settings.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any key or setting; METHOD.KEY reaches one method."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def gather(context: Context, flags: Sequence[str] | None = None) -> dict[str, Any]:
    """All the values that the user gave: the file, then the flags over it, then `--set`.

    Args:
        flags: those that count; by default all that are keys of the run config.
    """
    from sdkt_plugin.config.files import parse_assignments, read_yaml
    from sdkt_plugin.config.run_config import RUN_KEYS
    from sdkt_plugin.config.scopes import flatten, not_overridden

    given = context.params
    later = {
        k: given[k] for k in flags or RUN_KEYS if given.get(k) is not None and given[k] is not False
    }
    if "data_root" in later:
        later["data_root"] = str(Path(later["data_root"]).expanduser().absolute())
    if given.get("methods"):
        later["method"] = list(given["methods"])
    later |= flatten(parse_assignments(given["assignments"] or []))
    written = read_yaml(Path(given["config_file"])) if given["config_file"] else {}
    return not_overridden(flatten(written), later) | later


def tracker_beside(run_dir: Path, uri: str | None, no_tracking: bool) -> "Tracker":
    """The tracker of a command on a run folder. Its default store is beside that, or its sweep."""
    from sdkt_plugin.records.run_folder import RunFolder
    from sdkt_plugin.records.sweep_folder import SweepFolder
    from sdkt_plugin.tracking import Tracker

    RunFolder(run_dir).config()  # A wrong path is refused before a store is made next to it.
    out = Path(os.path.abspath(run_dir)).parent
    return Tracker.open(uri, out.parent if SweepFolder(out).exists() else out, not no_tracking)


class Command(TyperCommand):
    """Refuses a second value for a flag that takes one, which would silently replace the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lenient = copy.copy(self)
        lenient.params = list(map(copy.copy, self.params))
        single = [p for p in lenient.params if not (p.multiple or getattr(p, "is_flag", True))]
        for flag in single:
            flag.multiple = True
        given, _, _ = lenient.make_parser(ctx).parse_args(list(args))
        for flag in single:
            if len(values := dict.fromkeys(given.get(flag.name) or ())) > 1:
                both = " and ".join(map(repr, values))
                raise SdktError(f"{flag.opts[0]} takes one value, and is given {both}; keep one")
        return super().parse_args(ctx, args)
