"""The doors through which other libraries call us: ONNX Runtime, MLflow and easyfsl."""

from typing import Any

from doors_calls import Call, Contest, timed
from doors_features import labelled_rows
from doors_inputs import NOUNS, Workspace
from doors_models import amount_of, items_of

import sdkt_plugin


def exported_file(workspace: Workspace) -> Contest:
    import onnxruntime

    model = sdkt_plugin.model.load(workspace.model, "cpu")
    items = items_of(model, workspace.new)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(workspace.exported, options)
    name = session.get_inputs()[0].name
    batches = items.split(model.encoder.batch_size)
    given = [each.movedim(1, -1).contiguous() if name == "pixels" else each for each in batches]
    return Contest(
        amount=amount_of(workspace),
        ours=timed(lambda: [session.run(None, {name: each.numpy()}) for each in given]),
        floor="embedding with torch",
        theirs=timed(lambda: [model.encoder.embed(each) for each in batches]),
    )


def logged_model(workspace: Workspace) -> Contest:
    """Time requests to the model that MLflow holds of a run on the digits."""
    import mlflow

    mlflow.set_tracking_uri(workspace.bench_store)
    training, *_ = mlflow.search_runs(
        experiment_names=["sdkt"],
        filter_string="tags.`sdkt.model_uri` != '' and params.method = 'sparse-dkt-shared'",
        output_format="list",
    )
    served = mlflow.pyfunc.load_model(training.data.tags["sdkt.model_uri"])
    run = sdkt_plugin.load_run(next(workspace.bench_runs.glob("digits-sparse-dkt-shared-*")))
    split = sdkt_plugin.registry.datasets.load("digits")().load("test")
    protocol = sdkt_plugin.Protocol(3, 20, 5)
    tasks = [split.episodes(protocol, 0, [number]) for number in range(workspace.scaled(10))]
    keys = ("support_x", "support_y", "query_x")
    requests = [{key: getattr(task, key)[0].numpy() for key in keys} for task in tasks]
    return Contest(
        amount=f"{len(tasks):,} requests",
        ours=timed(lambda: [served.predict(request) for request in requests]),
        floor="`Run.adapt` and `predict`",
        theirs=timed(
            lambda: [run.adapt(t.support_x, t.support_y).predict(t.query_x) for t in tasks]
        ),
    )


def easyfsl_classifier(workspace: Workspace) -> Contest:
    from easyfsl.methods import Finetune

    from sdkt_plugin.easyfsl import StrategyClassifier

    features, labels = labelled_rows(5, workspace.scaled(250))

    def one_task(classifier: Any) -> None:
        classifier.process_support_set(features, labels)
        classifier(features)

    return Contest(
        amount=f"{len(labels):,} items",
        ours=timed(lambda: one_task(StrategyClassifier())),
        floor="easyfsl's `Finetune`",
        theirs=timed(lambda: one_task(Finetune())),
    )


BRIDGES = [
    *(Call(f"the ONNX file ({modality})", exported_file, modality) for modality in NOUNS),
    Call("an MLflow model's `predict`", logged_model),
    Call("easyfsl's `StrategyClassifier`", easyfsl_classifier),
]
