"""The flags that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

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


def config_flags(context: Context) -> dict[str, Any]:
    """Those of a command's flags that are keys of the run config, and were given."""
    from sdkt_plugin.base.settings import field_names
    from sdkt_plugin.config.run_config import RunConfig

    given = {name: context.params.get(name) for name in field_names(RunConfig)}
    return {name: value for name, value in given.items() if value is not False}


def gather(config_file: Path | None, assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """All the values that the user gave: the file, then the flags over it, then `--set`."""
    from sdkt_plugin.config.files import parse_assignments, read_yaml

    later = {name: value for name, value in flags.items() if value is not None}
    later |= parse_assignments(assignments or [])

    def not_overridden(values: dict[str, Any]) -> dict[str, Any]:
        """A later `noise` also replaces the file's `dkt.noise`, which would outrank it."""
        return {
            key: not_overridden(value) if isinstance(value, dict) else value
            for key, value in values.items()
            if str(key).rpartition(".")[2] not in later
        }

    return not_overridden(read_yaml(config_file) if config_file else {}) | later


def tracker_beside(run_dir: Path, uri: str | None, no_tracking: bool) -> "Tracker":
    """The tracker of a command on a run folder, whose default store lies beside that folder."""
    from sdkt_plugin.records.run_folder import RunFolder
    from sdkt_plugin.tracking import Tracker

    folder = RunFolder(run_dir)
    folder.config()  # A wrong path is refused before a store is made next to it.
    return Tracker.open(uri, folder.path.parent, enabled=not no_tracking)
