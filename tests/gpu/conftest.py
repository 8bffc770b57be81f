from contextlib import contextmanager

import pytest
import torch


class Cuda:
    device, real = torch.device("cuda"), True

    @contextmanager
    def without_waiting(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


class Simulated:
    real = False

    def __init__(self, device, waits):
        self.device, self.waits = device, waits

    @contextmanager
    def without_waiting(self):
        self.waits.clear()
        yield
        assert self.waits == []


@pytest.fixture
def gpu(request):
    """CUDA in float32 proper, or with `--simulate-gpu` its stand-in."""
    if not request.config.getoption("simulate_gpu"):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield Cuda()
        return
    from simulated_gpu import DEVICE, simulated_gpu

    with simulated_gpu() as waits:
        yield Simulated(DEVICE, waits)
