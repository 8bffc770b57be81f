"""Running compiled code on blocks of tasks, on as many threads as torch uses.

The threads are Python's own and live for one call. Numba's thread pool would bring a second OpenMP
runtime into torch's process, and would not survive the fork of a DataLoader worker.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")

# Tasks differ in cost, so each thread takes several blocks of them.
BLOCKS_A_THREAD = 12
# Starting threads costs about as much as solving a design of this many entries.
MIN_THREADED_ENTRIES = 50_000


def in_blocks(work: Callable[[int, int], T], tasks: int, entries: int) -> list[T]:
    """Call ``work(start, stop)`` on ranges that cover the tasks, whose arrays have ``entries``."""
    threads = min(torch.get_num_threads(), tasks) if entries >= MIN_THREADED_ENTRIES else 1
    if threads == 1:
        return [work(0, tasks)]
    blocks = min(tasks, threads * BLOCKS_A_THREAD)
    edges = [tasks * block // blocks for block in range(blocks + 1)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, edges, edges[1:]))
