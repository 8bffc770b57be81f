"""The Python entry points that take features: the estimators, the strategies and the solver."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from doors_calls import Call, Contest, timed
from doors_inputs import Workspace

import sdkt_plugin

WIDTH = 384


def labelled_rows(classes: int, rows: int) -> tuple[Any, Any]:
    """Return overlapping Gaussian classes as features `(rows, WIDTH)` and labels `(rows,)`."""
    import torch
    from solver_inputs import overlapping_classes

    each = max(rows // classes, 2)
    features, _ = overlapping_classes(1, classes, each, WIDTH)
    return features[0], torch.arange(classes).repeat_interleave(each)


def classifier_fit(classes: int, rows: int, workspace: Workspace) -> Contest:
    from sklearn.linear_model import LogisticRegression

    x, y = (each.numpy() for each in labelled_rows(classes, workspace.scaled(rows)))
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


def regressor_fit_against_a_gp(workspace: Workspace) -> Contest:
    """`KernelRidge` is given its length scale and noise. This peer finds them, as ours does."""
    from sklearn.datasets import make_friedman1
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    x, y = make_friedman1(workspace.scaled(400), noise=1, random_state=0)
    gp = GaussianProcessRegressor(1.0 * RBF([1.0] * x.shape[1]) + WhiteKernel(), normalize_y=True)
    return replace(
        regressor_fit(workspace),
        floor="`GaussianProcessRegressor`",
        theirs=timed(lambda: gp.fit(x, y)),
    )


def regressor_answers(method: str, workspace: Workspace) -> Contest:
    from sklearn.datasets import make_friedman1
    from sklearn.kernel_ridge import KernelRidge

    x, y = make_friedman1(400, noise=1, random_state=0)
    ours = sdkt_plugin.estimators.RVMRegressor().fit(x, y)
    theirs = KernelRidge(kernel="rbf").fit(x, y)
    queries, _ = make_friedman1(workspace.scaled(4500), random_state=1)
    return Contest(
        amount=f"{len(queries):,} rows",
        ours=timed(lambda: getattr(ours, method)(queries)),
        floor="`KernelRidge`",
        theirs=timed(lambda: theirs.predict(queries)),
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


FEATURES = [
    *(
        Call(f"`RVMClassifier.fit`, {classes} classes", partial(classifier_fit, classes, rows))
        for classes, rows in ((2, 1000), (20, 1000), (150, 1050))
    ),
    # Up to 1,000 rows with few of each class are calibrated on folds, which cost a fit each.
    Call(
        "`RVMClassifier.fit`, 100 classes, on folds",
        partial(classifier_fit, 100, 1000),
        grows=False,
    ),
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
    Call("`RVMRegressor.fit`, beside a GP", regressor_fit_against_a_gp, grows=False),
    *(
        Call(f"`RVMRegressor.{method}`", partial(regressor_answers, method))
        for method in ("predict", "explain", "explain_top")
    ),
    *(
        Call(f"`Strategy.fit` and `predict`, `{name}`", partial(many_tasks, name))
        for name in ("rvm", "rvm-shared", "rvm-adapted", "svm")
    ),
    *(
        Call(f"`rvm.solve`, {ways}x{shots}", partial(solver_against_fastrvm, ways, shots))
        for ways, shots in ((5, 15), (2, 50), (2, 125))
    ),
    Call("`rvm.solve` on two threads, 5x15", solver_on_two_threads),
]
