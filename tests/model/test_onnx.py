import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sdkt_plugin import AdaptedRVM, SdktError, configure, run
from sdkt_plugin.classifier import export_onnx, load_classifier, save_classifier
from sdkt_plugin.explain.verdicts import Item
from sdkt_plugin.model import fit as fit_model
from sdkt_plugin.model import onnx_file

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("released", [False, True])
def test_the_file_alone_gives_the_model_s_answers(sdkt, model, new_images, released):
    model = FIXTURES / "model-v1.sdkt" if released else model
    done = sdkt("export", model, "--out", "m.onnx")
    assert (done.status, "the caller must" in done.err) == (0, released)
    assert "already exists" in sdkt("export", model, "--out", "m.onnx").error
    assert b"site-packages" not in Path("m.onnx").read_bytes()
    session = onnxruntime.InferenceSession("m.onnx", providers=["CPUExecutionProvider"])
    told = session.get_modelmeta().custom_metadata_map
    classes, how, kept, intercept = (
        json.loads(told[key]) for key in ("classes", "preprocessing", "kept", "intercept")
    )
    for verdict in load_classifier(model).predict(sorted(new_images.glob("*/000.png"))):
        picture = Image.open(verdict.query.name).convert(how["mode"]).resize([how["size"]] * 2)
        outputs = ["probabilities", "contributions", "novelty"]
        found = session.run(outputs, {"pixels": np.atleast_3d(picture)[None]})
        probabilities, contributions, novelty = (each[0] for each in found)
        expected = [verdict.probabilities[name] for name in classes]
        np.testing.assert_allclose(
            [*probabilities, novelty], [*expected, verdict.novelty], atol=1e-3
        )
        own = contributions[:, (answer := classes.index(verdict.label))]
        assert own.sum() + intercept[answer] == pytest.approx(verdict.score, abs=1e-3)
        assert kept[own.argmax()]["path"] == verdict.evidence[0].item.name


def test_a_vote_with_curved_boundaries_is_saved_and_exported(fitted, tmp_path):
    encoder, labels = fitted.classifier.encoder, torch.arange(90) % 3
    vectors = fitted.classifier.head.vectors[0]
    # Three rings around one of the encoder's own features, which no straight line can part.
    angles = torch.arange(90.0)
    rings = (1 + labels[:, None]) * torch.stack([angles.cos(), angles.sin()], dim=1)
    features = vectors[0] + 0.1 * rings.to(vectors.dtype) @ (vectors[[1, -1]] - vectors[0])
    head = AdaptedRVM().fit(encoder.kernel, features[None], labels[None])
    assert head.kernel.curved is not None
    kept = [Item("ring", fitted.classifier.classes[labels[i]]) for i in head.index[0]]
    head = replace(head, index=torch.arange(len(kept))[None])  # A model's index is into `kept`.
    save_classifier(replace(fitted.classifier, head=head, kept=kept), tmp_path / "m.sdkt")
    loaded = load_classifier(tmp_path / "m.sdkt", "cpu")
    assert torch.equal(*(each.predict(features[None]).scores for each in (head, loaded.head)))
    assert export_onnx(loaded, tmp_path / "m.onnx") < 1e-3


def test_a_kernel_whose_points_are_wider_than_the_features_is_saved_and_exported(
    labelled, tmp_path
):
    short = {"steps": 2, "episodes": 2, "val_episodes": 2, "kernel": "bn-arccos"}
    trained = run(configure(short, method="sparse-dkt-adapted"), tmp_path)
    model = fit_model(labelled, trained.run_dir).model
    save_classifier(model, tmp_path / "m.sdkt")
    loaded = load_classifier(tmp_path / "m.sdkt", "cpu")
    features = model.head.vectors
    assert model.head.kernel.linear.shape[1] > features.shape[2]
    assert torch.equal(*(each.head.predict(features).scores for each in (model, loaded)))
    assert export_onnx(loaded, tmp_path / "m.onnx") < 1e-3


def test_a_file_that_answers_otherwise_is_not_kept(fitted, tmp_path, monkeypatch):
    real = onnx_file._Graph.forward
    monkeypatch.setattr(onnx_file._Graph, "forward", lambda self, x: real(self, torch.flip(x, [2])))
    with pytest.raises(SdktError, match="differ from the model's"):
        export_onnx(fitted.classifier, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_an_encoder_over_2_gb_is_refused_before_any_work(model, tmp_path, monkeypatch):
    classifier = load_classifier(model, "cpu")
    classifier.encoder.network.register_buffer("vast", torch.zeros(1).expand(550_000_000))
    monkeypatch.setattr(onnx_file, "_answers", lambda *_: pytest.fail("it began the work"))
    with pytest.raises(SdktError, match=r"2\.20 GB of weights.*smaller encoder"):
        export_onnx(classifier, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_export_says_when_stretching_is_not_enough(fit, sdkt, labelled):
    fit(labelled, "--set", "framing=centre", "--set", "levels=each")
    said = " ".join(sdkt("export", "model", "--out", "m.onnx").err.split())
    assert "must cut out the centre and scale the levels to 8 bits" in said
