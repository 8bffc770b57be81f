"""The Python entry points that `doors.py` times, each with a floor or a peer.

A function here prepares one `Contest`, in a new process. It imports what it needs itself, so that
the process of `doors.py` stays small.
"""

import ctypes
import hashlib
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from doors_inputs import EXAMPLES, NOUNS, Workspace
from doors_measures import Cell
from solver_measures import in_new_process, memory

import sdkt_plugin

WIDTH = 384
TABLE_OPTIONS = {
    "image": {},
    "text": {"text_column": "text", "label_column": "label"},
    "table": {"label_column": "label"},
    "molecule": {"smiles_column": "smiles", "label_column": "label"},
}

Timed = Callable[[], float]
"""A function that does some work, and returns the seconds that count."""


@dataclass(frozen=True, kw_only=True)
class Contest:
    """Our call and its floor or peer, ready to run."""

    amount: str
    ours: Timed
    floor: str
    theirs: Timed


@dataclass(frozen=True)
class Call:
    """A Python entry point. `prepare` makes its contest from a workspace."""

    name: str
    prepare: Callable[[Workspace], Contest]
    modality: str = "table"
    grows: bool = True

    def measure(self, workspace: Workspace, repeats: int) -> Cell:
        return in_new_process(self._measure_here, workspace, repeats)

    def rehearse(self, workspace: Workspace) -> None:
        contest = self.prepare(workspace)
        contest.ours()
        contest.theirs()

    def _measure_here(self, workspace: Workspace, repeats: int) -> Cell:
        warnings.simplefilter("ignore")
        contest = self.prepare(workspace)
        # The first calls are not timed, since they may import, or load the compiled solver. Ours
        # comes first, so that it cannot reuse memory that the floor has freed.
        ctypes.CDLL(None).malloc_trim(0)  # Nor what the preparation has freed.
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        before = memory("VmRSS")
        contest.ours()
        gained = memory("VmHWM") - before
        contest.theirs()
        rounds = [(contest.ours(), contest.theirs()) for _ in range(repeats)]
        seconds, floor_seconds = map(min, zip(*rounds, strict=True))
        return Cell(
            amount=contest.amount,
            seconds=seconds,
            megabytes=gained / 1e6,
            floor=contest.floor,
            floor_seconds=floor_seconds,
        )


def timed(work: Callable[[], object], clock: Timed = time.process_time) -> Timed:
    def run() -> float:
        started = clock()
        work()
        return clock() - started

    return run


def amount_of(workspace: Workspace) -> str:
    return f"{workspace.scaled(EXAMPLES):,} {NOUNS[workspace.modality]}"


def items_of(model: Any, source: Path) -> Any:
    """Read the examples of a folder or table, as the model's encoder takes them."""
    import torch

    values = [example.value for example in model.list_queries(source).examples]
    return torch.stack([reading.item for reading in model.modality.read_many(values)])


def _features(model: Any, source: Path) -> Any:
    """Read and embed the examples of a folder or table, which is the least that an answer needs."""
    import torch

    batches = items_of(model, source).split(model.encoder.batch_size)
    return torch.cat([model.encoder.embed(each) for each in batches])


def fitting(workspace: Workspace) -> Contest:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    settings = TABLE_OPTIONS[workspace.modality]
    fit = partial(
        sdkt_plugin.model.fit,
        workspace.labelled,
        workspace.encoder,
        settings=settings,
        device="cpu",
    )
    fitted = fit()
    features = _features(fitted.model, workspace.labelled).numpy()
    labels = [example.label for example in fitted.examples]
    folds = fitted.folds
    return Contest(
        amount=amount_of(workspace),
        ours=timed(fit),
        floor="cross-validating `LogisticRegression`",
        theirs=timed(lambda: cross_val_score(LogisticRegression(), features, labels, cv=folds)),
    )


def answering(answer: Callable[[Any, Path], object], workspace: Workspace) -> Contest:
    model = sdkt_plugin.model.load(workspace.model, "cpu")
    new = workspace.new
    return Contest(
        amount=amount_of(workspace),
        ours=timed(lambda: answer(model, new)),
        floor="reading and embedding",
        theirs=timed(lambda: _features(model, new)),
    )


def _predict(model: Any, source: Path) -> object:
    return list(model.predict(source))


def _evaluate(model: Any, source: Path) -> object:
    """Test on examples whose features are not known from an earlier round."""
    with tempfile.TemporaryDirectory() as empty, patch.dict("os.environ", SDKT_CACHE=empty):
        return sdkt_plugin.model.evaluate(model, source)


def _choose_to_label(model: Any, source: Path) -> object:
    return model.to_label(source, 5)


def storing(workspace: Workspace) -> Contest:
    path = workspace.model

    def load_and_save() -> None:
        with tempfile.TemporaryDirectory() as folder:
            sdkt_plugin.model.save(sdkt_plugin.model.load(path, "cpu"), Path(folder, "copy"))

    def copy_and_hash() -> None:
        content = path.read_bytes()
        hashlib.sha256(content)
        with tempfile.TemporaryFile() as copy:
            copy.write(content)

    return Contest(
        amount=amount_of(workspace),
        ours=timed(load_and_save),
        floor="copying and hashing the file",
        theirs=timed(copy_and_hash),
    )


def adapting_a_run(workspace: Workspace) -> Contest:
    import torch

    run = sdkt_plugin.load_run(workspace.run)
    fitted = sdkt_plugin.model.load(workspace.model, "cpu")  # It knows how to list the examples.
    examples = list(fitted.list_queries(workspace.labelled).examples)
    inputs = torch.stack([run.modality.read(example.value) for example in examples])[None]
    labels = torch.arange(len(examples))[None] * len(fitted.classes) // len(examples)
    return Contest(
        amount=amount_of(workspace),
        ours=timed(lambda: run.adapt(inputs, labels).predict(inputs)),
        floor="encoding them twice",
        theirs=timed(lambda: run.method.encode(inputs.repeat_interleave(2, dim=1))),
    )


def labelled_rows(classes: int, rows: int) -> tuple[Any, Any]:
    """Return overlapping Gaussian classes as features `(rows, WIDTH)` and labels `(rows,)`."""
    import torch
    from solver_inputs import overlapping_classes

    each = max(rows // classes, 2)
    features, _ = overlapping_classes(1, classes, each, WIDTH)
    return features[0], torch.arange(classes).repeat_interleave(each)


def classifier_fit(classes: int, workspace: Workspace) -> Contest:
    from sklearn.linear_model import LogisticRegression

    x, y = (each.numpy() for each in labelled_rows(classes, workspace.scaled(1000)))
    return Contest(
        amount=f"{len(y):,} rows",
        ours=timed(lambda: sdkt_plugin.estimators.RVMClassifier().fit(x, y)),
        floor="`LogisticRegression`",
        theirs=timed(lambda: LogisticRegression().fit(x, y)),
    )


def classifier_answers(method: str, workspace: Workspace) -> Contest:
    """Time a method of a classifier that has 150 classes and keeps two rows of each."""
    from sklearn.linear_model import LogisticRegression

    classes = 150 if workspace.scale >= 1 else 10
    x, y = (each.numpy() for each in labelled_rows(classes, 5 * classes))
    ours = sdkt_plugin.estimators.RVMClassifier(max_vectors=2 * classes).fit(x, y)
    theirs = LogisticRegression().fit(x, y)
    queries = labelled_rows(classes, workspace.scaled(4500))[0].numpy()
    return Contest(
        amount=f"{len(queries):,} rows, {len(ours.support_)} kept",
        ours=timed(lambda: getattr(ours, method)(queries)),
        floor="`LogisticRegression`" if method == "predict_proba" else "`predict_proba`",
        theirs=timed(
            lambda: (theirs if method == "predict_proba" else ours).predict_proba(queries)
        ),
    )


def classifier_storing(workspace: Workspace) -> Contest:
    import joblib

    x, y = (each.numpy() for each in labelled_rows(20, workspace.scaled(1000)))
    fitted = sdkt_plugin.estimators.RVMClassifier().fit(x, y)

    def round_trip(save: Callable[[Any, Path], object], load: Callable[[Path], object]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            save(fitted, Path(folder, "stored"))
            load(Path(folder, "stored"))

    return Contest(
        amount=f"{len(y):,} rows",
        ours=timed(partial(round_trip, type(fitted).save, type(fitted).load)),
        floor="joblib's pickle",
        theirs=timed(partial(round_trip, joblib.dump, joblib.load)),
    )


def regressor_fit(workspace: Workspace) -> Contest:
    from sklearn.datasets import make_friedman1
    from sklearn.kernel_ridge import KernelRidge

    x, y = make_friedman1(workspace.scaled(400), noise=1, random_state=0)
    return Contest(
        amount=f"{len(y):,} rows",
        ours=timed(lambda: sdkt_plugin.estimators.RVMRegressor().fit(x, y)),
        floor="`KernelRidge`",
        theirs=timed(lambda: KernelRidge(kernel="rbf").fit(x, y)),
    )


def regressor_answers(workspace: Workspace) -> Contest:
    from sklearn.datasets import make_friedman1
    from sklearn.kernel_ridge import KernelRidge

    x, y = make_friedman1(400, noise=1, random_state=0)
    ours = sdkt_plugin.estimators.RVMRegressor().fit(x, y)
    theirs = KernelRidge(kernel="rbf").fit(x, y)
    queries, _ = make_friedman1(workspace.scaled(4500), random_state=1)
    return Contest(
        amount=f"{len(queries):,} rows",
        ours=timed(lambda: ours.predict(queries)),
        floor="`KernelRidge`",
        theirs=timed(lambda: theirs.predict(queries)),
    )


def comparison_gp(workspace: Workspace) -> Contest:
    """Time the full GP that `fit` cross-validates, as a share of a fit with cached features."""
    from sdkt_plugin.model import learning

    larger = replace(workspace, scale=workspace.scale * 400 / EXAMPLES)
    fit = partial(sdkt_plugin.model.fit, larger.labelled, larger.encoder, device="cpu")
    with patch.object(learning, "_scores_of_full_gp", wraps=learning._scores_of_full_gp) as gp:
        count = len(fit().examples)
    return Contest(
        amount=f"{count:,} images",
        ours=timed(partial(learning._scores_of_full_gp, *gp.call_args.args)),
        floor="all of `model.fit`, cached",
        theirs=timed(fit),
    )


def many_tasks(strategy: str, workspace: Workspace) -> Contest:
    """Time a strategy on as many tasks of two classes as FS-Mol's test has assays."""
    from solver_inputs import overlapping_classes

    features, targets = overlapping_classes(workspace.scaled(157), 2, 32, WIDTH)
    support = (sdkt_plugin.kernels.Cosine(WIDTH), features, (targets[..., 0] > 0).long())
    ours = sdkt_plugin.registry.strategies.load(strategy)()
    return Contest(
        amount=f"{len(features):,} tasks of 64 items",
        ours=timed(lambda: ours.fit(*support).predict(features)),
        floor="`ExactGP`",
        theirs=timed(lambda: sdkt_plugin.ExactGP().fit(*support).predict(features)),
    )


def _episodes(ways: int, shots: int, count: int) -> tuple[str, Any, Any]:
    """Return the name, designs and targets of `solver.py`'s workload on pixels of a shape."""
    from solver_inputs import workloads

    workload = next(w for w in workloads(None) if (w.ways, w.shots) == (ways, shots))
    return f"{count:,} episodes of {workload.source}", *workload.kernels(count)


def solver_against_fastrvm(ways: int, shots: int, workspace: Workspace) -> Contest:
    import solver
    import solver_peers

    amount, design, targets = _episodes(ways, shots, workspace.scaled(60))
    return Contest(
        amount=amount,
        ours=timed(lambda: solver.fit(design, targets)),
        floor="`fastrvm`",
        theirs=lambda: solver_peers.fastrvm(design, targets, time.process_time)[0],
    )


def solver_on_two_threads(workspace: Workspace) -> Contest:
    import solver
    import torch

    amount, design, targets = _episodes(5, 15, workspace.scaled(600))

    def solve_on(threads: int) -> None:
        torch.set_num_threads(threads)
        solver.fit(design, targets)

    return Contest(
        amount=amount,
        ours=timed(partial(solve_on, 2), time.perf_counter),
        floor="one thread, both in wall time",
        theirs=timed(partial(solve_on, 1), time.perf_counter),
    )


_FOR_EACH_MODALITY = {
    "`model.fit`, all cached": fitting,
    "`Model.predict`": partial(answering, _predict),
    "`Model.to_label`": partial(answering, _choose_to_label),
    "`model.evaluate`": partial(answering, _evaluate),
    "`model.load` and `save`": storing,
    "`Run.adapt` and `predict`": adapting_a_run,
}

CALLS = [
    *(
        Call(f"{name} ({modality})", prepare, modality)
        for modality in NOUNS
        for name, prepare in _FOR_EACH_MODALITY.items()
    ),
    *(Call(f"`RVMClassifier.fit`, {n} classes", partial(classifier_fit, n)) for n in (2, 20, 150)),
    Call(
        "`RVMClassifier.predict_proba`, 150 classes", partial(classifier_answers, "predict_proba")
    ),
    Call("`RVMClassifier.explain_top`, 150 classes", partial(classifier_answers, "explain_top")),
    # At ten times the size, its result would take 16 GB.
    Call(
        "`RVMClassifier.explain`, 150 classes", partial(classifier_answers, "explain"), grows=False
    ),
    Call("`RVMClassifier.save` and `load`", classifier_storing),
    Call("`RVMRegressor.fit`", regressor_fit),
    Call("`RVMRegressor.predict`", regressor_answers),
    Call("the comparison GP of `fit`", comparison_gp, "image"),
    *(
        Call(f"`Strategy.fit` and `predict`, `{name}`", partial(many_tasks, name))
        for name in ("rvm-shared", "rvm-adapted")
    ),
    *(
        Call(f"`rvm.solve`, {ways}x{shots}", partial(solver_against_fastrvm, ways, shots))
        for ways, shots in ((5, 15), (2, 50), (2, 125))
    ),
    Call("`rvm.solve` on two threads, 5x15", solver_on_two_threads),
]
