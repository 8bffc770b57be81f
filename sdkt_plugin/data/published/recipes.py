"""How Conv4 is trained on photographs: on all base classes at once, and then on episodes.

The values were chosen on the validation classes of miniImageNet and of CUB (docs/training.md).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sdkt_plugin.api.stage import Stage

NOISY_CLASSES: dict[str, Any] = {
    "dkt.noise": 0.3,
    "sparse-dkt.learn_noise": True,
    "sparse-dkt.price": 2.0,
}
"""Defaults for a dataset whose classes still overlap in a small network's features."""

_PRETRAIN = Stage(
    name="pretrain",
    loss="classes",
    steps=6300,
    augment="crop",
    optimiser="muon",
    lr=6e-3,
    weight_decay=0.02,
    schedule="trapezoid",
    warm_up=50,
    val_every=3150,
    val_episodes=300,
)
# A step costs in proportion to its pixels, and the first ones learn as much from few.
_GROWING = (32, 32, 32, 48, 48, 48, 64)
_META_TRAINING_SIZE = 72

# Each head's best loss in the bench `cub_losses`; miniImageNet's validation classes agree. Eq. 3
# alone leaves an encoder worse than it began. `sparse-dkt` takes the shared RVM's loss.
_THROUGH_AN_RVM = {
    "evidence_weight": 0.0,
    "query_weight": 0.3,
    "leave_one_out_weight": 1.0,
    "training_refit": True,
}
_HELD_OUT_LOSSES: dict[str, dict[str, Any]] = {
    "dkt": {"evidence_weight": 0.0, "leave_one_out_weight": 1.0},
    "sparse-dkt": _THROUGH_AN_RVM,
    "sparse-dkt-shared": _THROUGH_AN_RVM,
    "sparse-dkt-adapted": {"evidence_weight": 0.0, "query_weight": 0.0, "vote_weight": 1.0},
}


def _of_methods(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Spell each method's settings as `METHOD.KEY`, so that they reach no other."""
    return {f"{method}.{key}": own[key] for method, own in settings.items() for key in own}


_EVERY_PRESET: dict[str, Any] = {
    "backbone": "conv4-pooled",
    "precision": "auto",
    "tune": True,
    "val_episodes": 300,
    "kernel": "bn-rbf",
    "mirror": True,
    **_of_methods(_HELD_OUT_LOSSES),
}
_MANY_SHOTS = _EVERY_PRESET | {
    # Episodes at the usual step size undo a part of what the first stage has learned.
    "lr": 2e-4,
    # From many shots a curved boundary pays, and the vote can follow one only under this kernel.
    "sparse-dkt-adapted.kernel": "bn-arccos",
}
_FEW_SHOTS = _EVERY_PRESET | {
    "steps": 3000,
    "val_every": 3000,
    "train_ways": 12,
    "train_shots": 3,
    "train_queries": 2,
    "lr": 1e-3,
    # Its inner steps make an episode cost six times as much, so this takes as long as the others.
    "maml.steps": 500,
    # The best of the bench `miniimagenet_protonet`. ProtoNet's authors also train on more ways.
    "protonet.logit_scale": 5.0,
    "protonet.train_ways": 20,
    "protonet.train_shots": 2,
    "protonet.train_queries": 2,
}


def photograph_presets(side: int) -> Mapping[str, Mapping[str, Any]]:
    """Return the presets `cpu`, `few-shot` and `gpu`, for images that are tested at `side` px."""
    shrunk = side > max(_GROWING)
    pretrain = replace(_PRETRAIN, image_size=_GROWING if shrunk else None)
    short = Stage(image_size=_META_TRAINING_SIZE if shrunk else None, augment="crop", warm_up=20)
    long = replace(
        short, image_size=max(_GROWING) if shrunk else None, optimiser="muon", muon_lr=0.01
    )
    full = [replace(_PRETRAIN, steps=30_000, augment=True, val_every=5000), Stage(warm_up=20)]
    brief = {"train_stages": [pretrain, short], "steps": 300, "val_every": 300}
    lengthy = {"train_stages": full, "steps": 10_000, "val_every": 1000}
    # The vote's loss would make a GPU wait for the host.
    unwaiting = _of_methods({"sparse-dkt-adapted": _THROUGH_AN_RVM | {"vote_weight": 0.0}})
    return {
        "cpu": _MANY_SHOTS | brief,
        "few-shot": _FEW_SHOTS | {"train_stages": [pretrain, long]},
        "gpu": _MANY_SHOTS | lengthy | unwaiting,
    }


def fine_grained_presets(side: int) -> Mapping[str, Mapping[str, Any]]:
    """Return the presets for a few thousand images of classes that look alike, such as CUB's.

    There episodes gain much at few shots and a little at many. So `cpu` is `few-shot` too, with a
    shorter first stage for the fewer images. `gpu` is that of any photographs.
    """
    presets = photograph_presets(side)
    pretrain, meta_train = presets["few-shot"]["train_stages"]
    stages = [replace(pretrain, steps=2100), meta_train]
    # MAML's step size is the best of the bench `cub_baselines`.
    both = {**presets["few-shot"], "train_stages": stages, "maml.inner_lr": 0.3}
    return {"cpu": both, "few-shot": both, "gpu": presets["gpu"]}
