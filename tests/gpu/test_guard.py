"""`auto` tries Triton out once, and takes the block search on the same device if it fails."""

import sys
import warnings
from unittest.mock import Mock

import pytest
import torch

from sdkt_plugin import SdktWarning, rvm
from sdkt_plugin.rvm import backends
from sdkt_plugin.rvm.convergence import tally

pytestmark = pytest.mark.gpu


@pytest.fixture
def launch(gpu, monkeypatch):
    """The kernel's launches, in a process that has not tried Triton out yet."""
    from sdkt_plugin.rvm.backends.triton.kernel import search

    backends._load.cache_clear()
    monkeypatch.setattr(search, "run", Mock(wraps=search.run))
    yield search.run
    backends._load.cache_clear()


def solve(gpu, **options):
    design, targets = torch.eye(3)[None], torch.tensor([[[2.0], [0.0], [3.0]]])
    fit = rvm.solve(design.to(gpu.device), targets.to(gpu.device), max_iter=3, **options)
    assert fit.weights.is_cuda
    assert fit.kept.flatten().tolist() == [True, False, True]
    return fit.backend


def assert_falls_back_with_one_warning(gpu, cause):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [solve(gpu), solve(gpu), solve(gpu, check=False)] == ["blocks"] * 3
    (warning,) = (str(each.message) for each in caught if each.category is SdktWarning)
    assert cause in warning


def test_a_sound_kernel_is_tried_out_once_and_leaves_no_trace(gpu, launch):
    state = torch.get_rng_state()
    with warnings.catch_warnings(action="error", category=SdktWarning), tally() as fits:
        assert [solve(gpu), solve(gpu)] == ["triton"] * 2
    assert (launch.call_count, fits.fits) == (3, 2)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_kernel_that_cannot_launch_is_replaced_unless_it_is_asked_for(gpu, launch):
    launch.side_effect = RuntimeError("at 3:4:\n    some code\nFailed to find C compiler")
    assert_falls_back_with_one_warning(gpu, "RuntimeError: Failed to find C compiler")
    assert launch.call_count == 1
    with pytest.raises(RuntimeError, match="some code"):
        solve(gpu, backend="triton")


def test_so_is_one_that_fails_after_its_trial(gpu, launch):
    assert solve(gpu) == "triton"
    launch.side_effect = RuntimeError("out of resource")
    assert_falls_back_with_one_warning(gpu, "out of resource")


def test_so_is_a_triton_that_cannot_be_imported(gpu, launch, monkeypatch):
    monkeypatch.setitem(sys.modules, "sdkt_plugin.rvm.backends.triton.backend", None)
    assert_falls_back_with_one_warning(gpu, "ModuleNotFoundError")


@pytest.mark.parametrize("factor", [1.1, torch.nan])
def test_so_is_a_kernel_that_disagrees_with_the_cpu(gpu, launch, factor):
    def spoil(*arguments, **options):
        launch._mock_wraps(*arguments, **options)
        ridges = arguments[5]
        ridges.mul_(factor)

    launch.side_effect = spoil
    assert_falls_back_with_one_warning(gpu, "disagrees with the CPU")


def test_a_lack_of_memory_is_not_held_against_the_kernel(gpu, launch):
    launch.side_effect = torch.OutOfMemoryError()
    with pytest.raises(torch.OutOfMemoryError):
        solve(gpu)
    launch.side_effect = None
    assert solve(gpu) == "triton"
