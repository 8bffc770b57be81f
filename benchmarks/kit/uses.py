"""What users will run on a GPU, from start to end, under torch's defaults.

Each use is timed once, and fails if it strays from its reference.
"""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from kit.datasets import Photographs, patterned_images, preset_gpu
from kit.results import Measurements, Row
from operations import DeviceWork
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from sdkt_plugin import Protocol, build_method, cli, evaluate, model
from sdkt_plugin.base.storage import under
from sdkt_plugin.engine.predictions import Evaluator, Predictions
from sdkt_plugin.engine.training import CHECKPOINT
from sdkt_plugin.records.run_folder import RunFolder

# TF32 keeps ten bits of a number, so an answer that is nearly a tie may change.
MOST_CHANGED_ANSWERS = 0.05
# A GPU adds some gradients in no fixed order, and Muon works in bfloat16. Losing the optimiser's
# moments changes two steps by more than half of their length.
MOST_CHANGED_STEPS = 0.2
# Where just one task of a batch needs curves or a second search, it is decomposed alone about ten
# times. Fitting every task alone would take some twenty for each.
MOST_LONE_DECOMPOSITIONS = 30


def uses(kit: Path, device: torch.device, toy: bool) -> Measurements:
    yield "preset gpu, shortened: train, resume and test", partial(train_and_resume, toy)
    protocol = Protocol(2, 17, 4) if toy else Protocol(5, 50, 15)
    episodes = 2 if toy else 600
    name = f"rvm-adapted on Conv4 in float32, {episodes} of {protocol.ways}x{protocol.shots}"
    yield name, partial(recommended_head, protocol, episodes, device, toy)
    yield "sdkt fit --device cuda, on a small vision transformer", partial(fit_command, toy)


def train_and_resume(toy: bool) -> Row:
    """Train both stages and test. Then resume two steps before the first stage's end."""
    steps = 4 if toy else 200
    episodes = 2 if toy else 100
    values = {"pretrain.steps": steps, "pretrain.val_every": steps - 2, "steps": steps // 4}
    values |= {"pretrain.val_episodes": episodes, "val_episodes": episodes, "episodes": episodes}
    values |= {"pretrain.warm_up": 0, "tune": not toy}

    with _scratch_folder() as scratch:
        whole = RunFolder(scratch / "whole" / "run")
        resumed = RunFolder(scratch / "resumed" / "run")
        filters = {}

        def note_the_whole_run(row: dict[str, float]) -> None:
            filters[row["step"]] = _filters_in_checkpoint(whole)
            if row["step"] == steps - 2:
                shutil.copytree(whole.path, resumed.path)

        experiment = preset_gpu(toy, **values)
        started = time.perf_counter()
        experiment.train(whole, note_the_whole_run)
        evaluate(whole.path, {"device": "cuda"}, dataset=experiment.splits.dataset)
        seconds = time.perf_counter() - started
        with suppress(_Stopped):
            preset_gpu(toy, **values).train(resumed, _stop)
        two_steps = filters[steps] - filters[steps - 2]
        gap = (_filters_in_checkpoint(resumed) - filters[steps]).norm() / two_steps.norm()
    return _checked(seconds, "two steps of the uninterrupted run", float(gap), MOST_CHANGED_STEPS)


class _Stopped(Exception):
    pass


def _stop(row: dict[str, float]) -> None:
    """End a training at its next validation, once the checkpoint is written."""
    raise _Stopped


def _filters_in_checkpoint(run: RunFolder) -> Tensor:
    tensors, _ = CHECKPOINT.read_tensors(run.checkpoint_path)
    current = [tensor for _, tensor in sorted(under("current/", tensors).items())]
    return torch.cat([tensor.flatten() for tensor in current if tensor.ndim == 4])


def recommended_head(protocol: Protocol, episodes: int, device: torch.device, toy: bool) -> Row:
    """Test on support sets of over 32 items, where CUDA stops batching some decompositions."""
    side = 16 if toy else 84
    split = Photographs(classes=3 if toy else 20, each=24 if toy else 200, side=side).split
    torch.manual_seed(0)
    kernel = Photographs.presets["gpu"]["sparse-dkt-adapted.kernel"]
    shape = (3, side, side)
    method = build_method("sparse-dkt-adapted", shape, protocol.ways, kernel=kernel).eval()
    compared = min(episodes, 20)

    def test(place: torch.device, count: int) -> Predictions:
        return Evaluator(split, place)(method.to(place), protocol, 0, count)

    def answers(found: Predictions) -> Tensor:
        return torch.cat([batch.scores[0].argmax(1) for batch in found.batches])

    on_cpu = answers(test(torch.device("cpu"), compared))
    with DeviceWork() as work:
        on_gpu = answers(test(device, compared))
    started = time.perf_counter()
    test(device, episodes)
    seconds = time.perf_counter() - started
    changed = float((on_gpu != on_cpu).double().mean())
    if work.lone_decompositions > MOST_LONE_DECOMPOSITIONS:
        raise RuntimeError(f"{work.lone_decompositions} matrices were decomposed one at a time")
    row = _checked(seconds, "the CPU's answers", changed, MOST_CHANGED_ANSWERS)
    return row | {"lone decompositions": work.lone_decompositions}


def fit_command(toy: bool) -> Row:
    """Fit a model to a folder of images, and predict for others, on the GPU and on the CPU."""
    with _scratch_folder() as scratch:
        encoder = _small_encoder(scratch / "encoder")
        labels = torch.arange(24 if toy else 1000) % (2 if toy else 5)
        images = patterned_images(labels, 32 if toy else 160).permute(0, 2, 3, 1)
        for number, (label, image) in enumerate(zip(labels.tolist(), images, strict=True)):
            folder = scratch / ("labelled" if number < 0.75 * len(labels) else "new") / f"{label}"
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.numpy()).save(folder / f"{number}.png")

        answers = {}
        seconds = {}
        for device in ("cuda", "cpu"):
            file = scratch / f"{device}.sdkt"
            started = time.perf_counter()
            options = ["--encoder", encoder, "--device", device, "--out", str(file)]
            _sdkt("fit", str(scratch / "labelled"), *options)
            seconds[device] = time.perf_counter() - started
            verdicts = model.load(file, device).predict(scratch / "new")
            answers[device] = torch.tensor([int(verdict.label) for verdict in verdicts])
    changed = float((answers["cuda"] != answers["cpu"]).double().mean())
    return _checked(seconds["cuda"], "the CPU's answers", changed, MOST_CHANGED_ANSWERS)


def _small_encoder(folder: Path) -> str:
    """Save a vision transformer with random weights as timm's hub holds one, and name it."""
    import timm

    torch.manual_seed(0)
    network = timm.create_model("test_vit")
    folder.mkdir()
    save_file(network.state_dict(), folder / "model.safetensors")
    keys = ("input_size", "fixed_input_size", "crop_pct", "mean", "std", "first_conv", "classifier")
    settings = {key: network.pretrained_cfg[key] for key in keys}
    config = {"architecture": "test_vit", "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return f"timm:{folder}"


def _sdkt(*arguments: str) -> None:
    try:
        with redirect_stdout(StringIO()):
            cli.main(list(arguments))
    except SystemExit as end:
        if end.code:
            raise RuntimeError(f"sdkt {arguments[0]} ended with the status {end.code}") from None


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder, which also holds the cache, so that no feature is known yet."""
    with TemporaryDirectory() as name, patch.dict("os.environ", SDKT_CACHE=f"{name}/cache"):
        yield Path(name)


def _checked(seconds: float, reference: str, difference: float, most: float) -> Row:
    if not difference <= most:
        raise ArithmeticError(f"it differs from {reference} by {difference:.1%}, past {most:.0%}")
    return {
        "seconds": round(seconds, 2),
        "compared with": reference,
        "difference": round(difference, 4),
    }
