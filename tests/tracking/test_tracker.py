import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import pytest

from sdkt_plugin import SdktError, SdktWarning
from sdkt_plugin.records.run_folder import RunFolder
from sdkt_plugin.tracking import Tracker

WITHOUT_MLFLOW = (
    "import sys; sys.modules['mlflow'] = None; from sdkt_plugin.tracking import Tracker"
)


@pytest.fixture
def result(trained_run):
    return RunFolder(trained_run).own_result()


def stored(client, run):
    return {file.path for file in client.list_artifacts(run.info.run_id)}


def test_a_result_becomes_one_run_with_params_curves_metrics_versions_and_artifacts(
    result, uri, tmp_path, mlflow_runs
):
    Tracker.open(None, tmp_path / "runs").log_result(result)
    client, (_, run) = mlflow_runs(uri)
    folder = RunFolder(result.run_dir)
    assert run.info.status == "FINISHED"
    assert {"method": "sparse-dkt-shared", "split": "test"}.items() <= run.data.params.items()
    assert run.data.params["settings.noise"] == str(result.config["settings"]["noise"])
    for name in ("accuracy", "accuracy_ci95", "nll", "ece", "support_vectors", "train_seconds"):
        assert run.data.metrics[name] == getattr(result, name)
    curve = client.get_metric_history(run.info.run_id, "train_loss")
    rows = folder.history()["rows"]
    assert sorted((p.step, p.value) for p in curve) == [(r["step"], r["train_loss"]) for r in rows]
    assert run.data.tags["version.torch"] == folder.versions()["torch"]
    assert {"config.json", "test_result.json", "weights.safetensors"} <= stored(client, run)
    assert run.info.artifact_uri.startswith((tmp_path / "runs").as_uri())


def test_logging_again_adds_artifacts_and_nothing_else(result, uri, tmp_path, mlflow_runs):
    (tmp_path / "report.html").write_text("<p>")
    for artifacts in ([], [tmp_path / "report.html"], []):
        Tracker.open(uri, tmp_path).log_result(result, artifacts)
    client, (_, run) = mlflow_runs(uri)
    assert "report.html" in stored(client, run)
    lengths = [len(client.get_metric_history(run.info.run_id, n)) for n in ("train_loss", "nll")]
    assert lengths == [2, 1]


def test_a_group_is_a_parent_with_a_child_a_result(make_result, uri, tmp_path, mlflow_runs):
    results, tracker = [make_result(0.8, 5), make_result(0.9, 9)], Tracker.open(uri, tmp_path)
    (tmp_path / "plot.png").touch()
    for _ in range(2):
        tracker.log_group("frontier", results, [tmp_path / "plot.png"])
    client, (parent, *children) = mlflow_runs(uri)
    assert (parent.info.run_name, stored(client, parent)) == ("frontier", {"plot.png"})
    assert [child.data.tags["mlflow.parentRunId"] for child in children] == [parent.info.run_id] * 2


def test_a_run_that_was_deleted_in_mlflow_stays_deleted(result, uri, tmp_path, mlflow_runs):
    tracker = Tracker.open(uri, tmp_path)
    tracker.log_result(result)
    client, runs = mlflow_runs(uri)
    for run in runs:
        client.delete_run(run.info.run_id)
    tracker.log_result(result)
    assert mlflow_runs(uri)[1] == []
    tracker.log_result(replace(result, id="later"))
    assert len(mlflow_runs(uri)[1]) == 1


def test_mlflows_variables_name_the_store_and_the_experiment(
    result, uri, tmp_path, mlflow_runs, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    Tracker.open(None, tmp_path / "elsewhere").log_result(result)
    assert len(mlflow_runs(uri, "mine")[1]) == 2


@pytest.mark.parametrize(
    "wrong", ["mlruns", "file:///mlruns", "htp://host", "http://", "http://host:port", "sqlite://"]
)
def test_a_malformed_uri_is_refused_at_once(wrong, tmp_path):
    with pytest.raises(SdktError, match="is not a tracking URI; write sqlite:///"):
        Tracker.open(wrong, tmp_path)


def test_a_server_that_is_down_gets_one_warning_without_its_password(result, silent_port):
    with pytest.warns(SdktWarning, match="refused.*sdkt sync runs") as warned:
        tracker = Tracker.open(f"http://me:secret@127.0.0.1:{silent_port}", Path("runs"))
    assert "secret" not in str(warned[0].message)
    with warnings.catch_warnings(action="error"):
        tracker.log_result(result)


def test_a_damaged_store_is_a_warning_and_is_left_as_it_is(result, tmp_path):
    (tmp_path / "mlflow.db").write_text("not a database")
    with pytest.warns(SdktWarning, match="sdkt sync"):
        Tracker.open(None, tmp_path).log_result(result)
    assert (tmp_path / "mlflow.db").read_text() == "not a database"


def test_without_mlflow_tracking_is_an_error_unless_it_is_off():
    code = (
        f"{WITHOUT_MLFLOW}; Tracker.open(None, '.', False).log_result(0); Tracker.open(None, '.')"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.stderr.strip().endswith("pip install mlflow, or pass --no-tracking")


def test_folders_from_another_machine_are_sent_once_each(
    trained_run, uri, tmp_path, sdkt, mlflow_runs
):
    shutil.copytree(trained_run, tmp_path / "runs" / "first")
    shutil.copytree(trained_run, tmp_path / "usb" / "deep" / "copy")
    assert sdkt("sync", "runs", "--json").json["folders"][0]["sent"] == 2
    assert sdkt("sync", "runs/first", "--json").json["folders"][0]["sent"] == 0
    assert sdkt("sync", "usb", "--tracking-uri", "sqlite:///runs/mlflow.db").status == 0
    assert len(mlflow_runs(uri)[1]) == 2


def test_a_damaged_folder_is_named_and_the_others_are_sent(
    trained_run, uri, tmp_path, sdkt, mlflow_runs
):
    (shutil.copytree(trained_run, tmp_path / "runs" / "a") / "history.json").write_text("{")
    shutil.copytree(trained_run, tmp_path / "runs" / "b")
    assert "a/history.json is damaged" in sdkt("sync", "runs").error
    assert len(mlflow_runs(uri)[1]) == 2


def test_sync_refuses_a_wrong_path_and_a_server_that_is_down(trained_run, sdkt, silent_port):
    assert "there is no folder" in sdkt("sync", "nowhere").error
    assert "holds no run or sweep" in sdkt("sync", ".").error
    down = f"http://127.0.0.1:{silent_port}"
    assert "Connection refused" in sdkt("sync", trained_run, "--tracking-uri", down).error
