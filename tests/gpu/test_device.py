"""Every method, strategy and kernel on a second device: the CPU's numbers, and no waits."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from kit.datasets import Assays, fsmol, preset_gpu
from operations import DeviceWork, method_operations
from torch.testing import assert_close

from sdkt_plugin import (
    ClassSplit,
    Episode,
    Protocol,
    build_method,
    configure,
    kernel_matrix,
    registry,
    run,
    rvm,
)
from sdkt_plugin.backbones.sparse import SparseMLP
from sdkt_plugin.base.settings import field_names
from sdkt_plugin.data.published.recipes import photograph_presets
from sdkt_plugin.explain.episode import explain_episode
from sdkt_plugin.strategies.relevance import SharedRVM

# Few moves, since a simulated GPU interprets the solver's kernel.
BRIEF = {"tol": 1.0, "inner_steps": 2, "max_vectors": 4}
METHODS, STRATEGIES = registry.methods, registry.strategies


def brief(kind):
    return {name: value for name, value in BRIEF.items() if name in field_names(kind.Settings)}


def problems(members):
    """Each member for classes, and for regression too if it can."""
    names = members.names()
    return [(name, 3) for name in names] + [(n, None) for n in names if members.load(n).regression]


def episode(ways, shape):
    torch.manual_seed(0)
    labels = torch.arange(12)[None] % 3
    x = torch.rand(3, *shape)[labels] + 0.3 * torch.rand(1, 12, *shape)
    y = labels if ways else x.flatten(2)[..., :1].double()
    classes = {"support_class": labels[:, :9], "query_class": labels[:, 9:]}
    return Episode(x[:, :9], y[:, :9], x[:, 9:], y[:, 9:], **classes)


def twice(task):
    """A batch of one task and its copy, whose tensors are expanded and so share their memory."""
    tensors = {name: value for name, value in vars(task).items() if torch.is_tensor(value)}
    return replace(task, **{name: t.expand(2, *t.shape[1:]) for name, t in tensors.items()})


def twins(name, ways, device, **settings):
    """The same method and episode on the CPU and on the device."""
    shape, backbone = ((1, 16, 16), "conv4") if ways and not settings else ((4,), "mlp")
    settings |= brief(METHODS.load(name)) | {"backbone": backbone, "base_classes": 3}
    for place in ("cpu", device):
        tasks = episode(ways, shape)
        yield build_method(name, shape, ways, **settings).to(place), tasks.to(place)


def try_the_kernel(gpu):
    """The first solve of a process tests the kernel, and waits for the answer."""
    rvm.solve(*torch.ones(2, 1, 1, 1, device=gpu.device), max_iter=0)


def assert_a_step_agrees_and_never_waits(gpu, name, ways, **settings):
    (on_cpu, cpu_tasks), (method, tasks) = twins(name, ways, gpu.device, **settings)
    expected = on_cpu.loss(cpu_tasks)
    expected.backward()
    optimiser = torch.optim.AdamW(method.parameter_groups(1e-3, 1e-3), fused=True)
    try_the_kernel(gpu)
    with gpu.without_waiting():
        loss = method.loss(tasks)
        loss.backward()
        optimiser.step()
    assert_close(loss.cpu(), expected, rtol=1e-3, atol=1e-4)
    got, wanted = (
        torch.cat([p.grad.flatten().cpu() for p in each.parameters() if p.grad is not None])
        for each in (method, on_cpu)
    )
    assert (got - wanted).norm() < 0.01 * wanted.norm()


def assert_same_predictions(*heads_and_queries):
    wanted, got = (head.predict(query) for head, query in heads_and_queries)
    for part in ("scores", "variance", "novelty", "probabilities"):
        if getattr(wanted, part) is not None:
            assert not getattr(got, part).is_cpu
            assert_close(getattr(got, part).cpu(), getattr(wanted, part), rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
class TestOnTheDevice:
    @pytest.mark.parametrize(("name", "ways"), problems(METHODS))
    def test_a_training_step(self, gpu, name, ways):
        assert_a_step_agrees_and_never_waits(gpu, name, ways)

    @pytest.mark.parametrize("kernel", registry.kernels.names())
    def test_a_training_step_with_each_kernel(self, gpu, kernel):
        assert_a_step_agrees_and_never_waits(gpu, "sparse-dkt-shared", 3, kernel=kernel)

    @pytest.mark.parametrize("name", ["dkt", "sparse-dkt", "sparse-dkt-adapted"])
    def test_a_training_step_with_the_loss_of_the_preset_gpu(self, gpu, name):
        preset = photograph_presets(84)["gpu"].items()
        own = {k.removeprefix(f"{name}."): v for k, v in preset if k.startswith(f"{name}.")}
        assert own["leave_one_out_weight"] > 0
        assert_a_step_agrees_and_never_waits(gpu, name, 3, **own)

    @pytest.mark.parametrize(("name", "ways"), problems(METHODS))
    def test_a_method_adapts(self, gpu, name, ways):
        pairs = twins(name, ways, gpu.device)
        assert_same_predictions(*((m.adapt(t.support_x, t.support_y), t.query_x) for m, t in pairs))

    @pytest.mark.filterwarnings("ignore:an RVM fit reached max_iter")
    @pytest.mark.parametrize(("name", "ways"), problems(STRATEGIES))
    def test_a_strategy_fits_its_tasks_together_and_explains(self, gpu, name, ways):
        kind, kernel, fitted = STRATEGIES.load(name), "cosine" if ways else "rbf", []
        settings = {"max_iter": 10} if name == "rvm-fixed-point" else brief(kind)
        for place in ("cpu", gpu.device):
            tasks = twice(episode(ways, (8,))).to(place)
            similarity = registry.kernels.load(kernel)(8).to(place)
            with DeviceWork() as work:
                head = kind(**settings).fit(similarity, tasks.support_x, tasks.support_y)
            fitted.append((head, tasks.query_x))
        assert work.lone_decompositions == 0
        assert_same_predictions(*fitted)
        if hasattr(head, "vectors"):
            assert_close(head.explain(tasks.query_x).scores, head.predict(tasks.query_x).scores)
        assert head.backend in (None, "triton", "fixed-point")

    @pytest.mark.parametrize("name", ["sparse-dkt", "sparse-dkt-shared"])
    def test_a_step_of_sparse_dkt_takes_under_300_operations(self, gpu, name):
        assert 200 < method_operations(name, gpu.device) < 300

    def test_the_sparse_network_has_the_features_and_gradients_of_the_cpu(self, gpu):
        items = Assays(assays=1, each=6).split.items
        found = []
        for place in ("cpu", gpu.device):
            torch.manual_seed(0)
            network = SparseMLP(items.shape[1:], bins=64, width=8, input_dropout=0).to(place)
            features = network(items.to(place))
            (gradient,) = torch.autograd.grad(features.square().sum(), network.table)
            found.append([features.cpu(), gradient.cpu()])
        assert_close(*found, rtol=1e-3, atol=1e-4)

    def test_mixed_devices_and_waits_are_caught(self, gpu):
        here, there = torch.ones(2, 2), torch.ones(2, 2, device=gpu.device)
        for mix in (lambda: here @ there, lambda: there + here, lambda: here[there.long()]):
            with pytest.raises(RuntimeError, match="device"):
                mix()
        for wait in (there.cpu, there.nonzero, there[0, 0].item, lambda: there[there > 0]):
            with pytest.raises((RuntimeError, AssertionError)), gpu.without_waiting():
                wait()
        with pytest.raises((RuntimeError, AssertionError)), gpu.without_waiting():
            there.clone().requires_grad_().prod(1).sum().backward()
        with pytest.raises(RuntimeError, match="single memory location"):
            torch.ones(1).expand(2).pin_memory()

    def test_lone_decompositions_are_counted(self, gpu):
        matrices = torch.eye(33).repeat(3, 1, 1).to(gpu.device)
        with DeviceWork() as work:
            torch.linalg.cholesky(matrices)
            assert work.lone_decompositions == 0
            torch.linalg.cholesky(matrices[:1])
            torch.linalg.eigh(matrices)
            torch.linalg.svd(matrices)
        assert work.lone_decompositions == 1 + 3 + 3


@pytest.mark.gpu
class TestTheHost:
    @pytest.mark.parametrize(
        ("recipe", "stage", "item_bytes"),
        [(preset_gpu, 0, 8 * 3 * 16**2), (preset_gpu, 1, 8 * 3 * 16**2), (fsmol, 0, 20 * 512)],
    )
    def test_a_step_sends_its_items_as_stored_and_never_waits(self, gpu, recipe, stage, item_bytes):
        trainer = recipe(toy=True).trainer(stage)
        first = trainer.steps.start
        try_the_kernel(gpu)
        with gpu.without_waiting():
            with DeviceWork() as work:
                batches = trainer.draw(first)
            loss = trainer.step(first, batches)
        assert loss.isfinite()
        assert item_bytes < work.bytes_sent < 1.1 * item_bytes  # The rest is labels and positions.

    def test_a_subclass_that_changes_its_inputs_gets_them_on_the_cpu(self, gpu):
        class Dimmed(ClassSplit):
            def inputs(self, index):
                return super().inputs(index) * torch.tensor([0.5, 1.0])

        split = Dimmed("train", torch.ones(4, 2), torch.arange(4) % 2, "ab")
        drawn = split.delivering_to(gpu.device).minibatch(2, 0, 0)
        assert drawn.support_x.tolist() == [[[0.5, 1.0]] * 2]

    def test_features_are_computed_once_and_in_few_sizes_of_batch(self, gpu):
        sizes = []

        def encode(inputs):
            sizes.append(len(inputs))
            return -inputs

        items = torch.rand(700, 2)
        split = ClassSplit("test", items, torch.arange(700) % 10, "abcdefghij")
        features = split.delivering_to(gpu.device).with_encoder(encode)
        for number in range(60):
            drawn = features.episodes(Protocol(5, 15, 5), 0, [number])
            assert torch.equal(drawn.support_x.cpu(), -items[drawn.support_index])
        assert set(sizes[1:]) <= {32, 64, 128}  # The first asks one item for the features' shape.
        assert sum(sizes[1:-1]) < len(items)


@pytest.mark.gpu
@pytest.mark.parametrize("score", ["accuracy", "mse"])
def test_a_run_is_explained_as_on_the_cpu(gpu, tmp_path, score):
    task = {"dataset": "digits", "ways": 2, "shots": 3, "queries": 2}
    if score == "mse":
        points = torch.randn(200, generator=torch.Generator().manual_seed(0)).tolist()
        rows = [f"{x:.3f},t{n % 10},{x * x + n % 10:.3f}" for n, x in enumerate(points)]
        (table := tmp_path / "family.csv").write_text("\n".join(["x,task,y", *rows]))
        task = {"dataset": str(table), "value_column": "y", "task_column": "task", "support": 6}
    sizes = {"steps": 0, "episodes": 2, "val_episodes": 2, "tune": False, "device": "cpu"}
    run(configure(method="sparse-dkt-shared", **task, **sizes, **brief(SharedRVM)), tmp_path)
    (folder,) = tmp_path.glob("*-sparse-dkt-shared-*")
    wanted, got = (
        explain_episode([folder], strategies=["gp"], changes={"device": place}).panels
        for place in ("cpu", "cuda")
    )
    for theirs, ours in zip(wanted, got, strict=True):
        assert len(ours.kept) == len(theirs.kept)
        assert ours.summary()[score] == pytest.approx(theirs.summary()[score], rel=0.01)


@pytest.mark.slow
def test_this_folder_passes_on_a_simulated_gpu():
    pytest.importorskip("triton")
    pytest.importorskip("torch", "2.10", "a device can be written in Python from torch 2.10")
    folder = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--simulate-gpu", folder]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "skipped" not in finished.stdout


@pytest.mark.parametrize("name", ["rbf", "matern"])
def test_distances_that_do_not_wait_are_those_of_gpytorch(name):
    import gpytorch

    ours = registry.kernels.load(name)(3).double()
    theirs = {"rbf": gpytorch.kernels.RBFKernel, "matern": gpytorch.kernels.MaternKernel}[name]()
    theirs.double().load_state_dict(ours.base_kernel.state_dict())
    x, other = torch.randn(2, 2, 5, 3, dtype=torch.float64).requires_grad_()
    for right in (x, other):
        got, wanted = (kernel_matrix(kernel, x, right) for kernel in (ours, theirs))
        assert_close(got, wanted)
        assert_close(*(torch.autograd.grad(k.sum(), x) for k in (got, wanted)))
        assert_close(ours(x, right, diag=True), theirs(x, right, diag=True))


@pytest.mark.parametrize("features", [1, 7])
def test_the_spectral_kernel_is_that_of_gpytorch_in_any_pieces(features, monkeypatch):
    import gpytorch

    monkeypatch.setattr("sdkt_plugin.rvm.design.PIECE_ENTRIES", 600)  # Three features at a time.
    ours = registry.kernels.load("spectral")(features).double()
    theirs = gpytorch.kernels.SpectralMixtureKernel(4, ard_num_dims=features).double()
    theirs.load_state_dict(ours.state_dict())
    x, other = torch.randn(2, 2, 5, features, dtype=torch.float64).requires_grad_()
    got, wanted = (kernel_matrix(kernel, x, other) for kernel in (ours, theirs))
    assert_close(got, wanted)
    assert_close(
        torch.autograd.grad(got.sum(), [x, *ours.parameters()]),
        torch.autograd.grad(wanted.sum(), [x, *theirs.parameters()]),
    )
    assert_close(ours(x, other, diag=True), theirs(x, other, diag=True))
