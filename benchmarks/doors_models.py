"""The Python entry points that fit and use a model of a folder or table."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from doors_calls import Call, Contest, timed
from doors_inputs import EXAMPLES, FEATURES_OF_NUMBERS, NOUNS, NUMBERS, Workspace

import sdkt_plugin

TABLE_OPTIONS = {
    "image": {},
    "text": {"text_column": "text", "label_column": "label"},
    "table": {"label_column": "label"},
    "molecule": {"smiles_column": "smiles", "label_column": "label"},
    NUMBERS: {"value_column": "value", "feature_columns": FEATURES_OF_NUMBERS},
}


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
    from sklearn.linear_model import LogisticRegression, RidgeCV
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
    peer, targets = LogisticRegression(), [example.label for example in fitted.examples]
    if workspace.modality == NUMBERS:
        peer, targets = RidgeCV(), [example.target for example in fitted.examples]
    return Contest(
        amount=amount_of(workspace),
        ours=timed(fit),
        floor=f"cross-validating `{type(peer).__name__}`",
        theirs=timed(lambda: cross_val_score(peer, features, targets, cv=fitted.folds)),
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


def _write_a_page(model: Any, source: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        verdicts = list(model.predict(source, show=True))
        sdkt_plugin.model.write_html(model.report(verdicts), Path(folder, "page.html"))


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
    targets = torch.arange(len(examples))[None] * len(fitted.classes) // len(examples)
    if workspace.modality == NUMBERS:
        targets = inputs[..., :1].sin()
    return Contest(
        amount=amount_of(workspace),
        ours=timed(lambda: run.adapt(inputs, targets).predict(inputs)),
        floor="encoding them twice",
        theirs=timed(lambda: run.method.encode(inputs.repeat_interleave(2, dim=1))),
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


_FOR_EACH_MODALITY = {
    "`model.fit`, all cached": fitting,
    "`Model.predict`": partial(answering, _predict),
    "`Model.report` and `write_html`": partial(answering, _write_a_page),
    "`Model.to_label`": partial(answering, _choose_to_label),
    "`model.evaluate`": partial(answering, _evaluate),
    "`model.load` and `save`": storing,
    "`Run.adapt` and `predict`": adapting_a_run,
}

MODELS = [
    *(
        Call(f"{name} ({modality})", prepare, modality)
        for modality in NOUNS
        for name, prepare in _FOR_EACH_MODALITY.items()
    ),
    Call("the comparison GP of `fit`", comparison_gp, "image"),
]
