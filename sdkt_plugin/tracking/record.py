"""What one MLflow run should hold, described without MLflow."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from sdkt_plugin.base.storage import fingerprint
from sdkt_plugin.config.run_config import is_pretrained
from sdkt_plugin.config.scopes import flatten
from sdkt_plugin.records.result import Result
from sdkt_plugin.records.run_folder import RunFolder
from sdkt_plugin.records.trial import Status

SETTINGS_TAG, FRONT_TAG = "sdkt.settings", "sdkt.front"

# Larger weights are those of a pretrained backbone, which every run would copy again.
_MAX_WEIGHTS_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Record:
    """One MLflow run. Records with one `key` are states of the same run.

    Attributes:
        results: at most one a split. `sdkt compare` reads them back.
        curves: rows of a training history, each with its `step`.
        files: local files or folders, to be stored as artifacts.
    """

    key: str
    name: str
    status: Status = "finished"
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Sequence[Mapping[str, float]] = ()
    results: Sequence[Result] = ()
    files: Sequence[Path] = ()
    children: Sequence["Record"] = ()

    def digest(self) -> str:
        """Changes when anything does that this run, apart from its children, holds."""
        content = asdict(replace(self, children=(), results=(), files=()))
        files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in self.files]
        return fingerprint([content, files, [result.id for result in self.results]])


def result_record(result: Result, artifacts: Sequence[Path] = ()) -> Record:
    """One test, with the training curves, versions and files of the run that it tested."""
    record = Record(
        key=result.id,
        name=f"{result.label} on {Path(result.dataset).name}",
        params=config_params(result.config) | result_params(result),
        tags={"sdkt.run_dir": result.run_dir},
        metrics=result.measures(),
        results=[result],
        files=artifacts,
    )
    folder = RunFolder(result.run_dir)
    if not folder.history_path.exists():
        return record
    files = [folder.config_path, folder.versions_path, folder.history_path]
    files += filter(Path.exists, [folder.figure_path(result)])
    if folder.is_own(result) and is_small(folder.weights_path):
        files.append(folder.weights_path)
    return replace(
        record,
        tags={**record.tags, "sdkt.run_id": folder.id(), **version_tags(folder.versions())},
        curves=folder.history()["rows"],
        files=list(dict.fromkeys([*files, *artifacts])),
    )


def group_record(name: str, results: Sequence[Result], artifacts: Sequence[Path] = ()) -> Record:
    """A parent run with one child a result."""
    key = fingerprint([name, sorted(result.id for result in results)])
    return Record(key, name, files=artifacts, children=list(map(result_record, results)))


def fit_record(model: Path, summary: Mapping[str, Any], settings: Mapping[str, Any]) -> Record:
    """The cross-validation of a classifier of images, from `Fitted.summary`. It names no image."""
    metrics = {"support_vectors": len(summary["kept"]), "temperature": summary["temperature"]}
    metrics["stored_values"] = summary["stored_values"]
    metrics["support_size"] = sum(summary["classes"].values())
    for prefix, scores in (("", summary["sparse"]), ("gp_", summary["gp"])):
        metrics |= {prefix + n: scores[n] for n in ("accuracy", "balanced_accuracy") if scores}
    params = {"backbone": summary["encoder"], "ways": len(summary["classes"]), **settings}
    params["strategy"] = summary["strategy"]
    tags = {"sdkt.model": str(model.absolute())}
    return Record(uuid.uuid4().hex, f"fit of {model.name}", "finished", params, tags, metrics)


def config_params(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run config with `settings.noise` and the like in place of its nested mappings."""
    params = flatten(config)
    if not is_pretrained(str(params.get("backbone"))):
        params.pop("finetune", None)
    return params


def result_params(result: Result) -> dict[str, Any]:
    """What a test found out about itself, beyond its config."""
    found = {"split": result.split, "transductive": result.transductive, "tuned": result.tuned}
    found |= {"solver": result.strategy, "backend": result.backend}
    return flatten(found | {"trained_on": result.trained_on, "origin": result.origin or {}})


def version_tags(versions: Mapping[str, str]) -> dict[str, str]:
    return {f"version.{package}": version for package, version in versions.items()}


def is_small(weights: Path) -> bool:
    """Whether a file of weights exists and is worth copying to MLflow."""
    return weights.exists() and weights.stat().st_size <= _MAX_WEIGHTS_BYTES
