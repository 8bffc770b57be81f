"""How the Numba back end is compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Sums may be reordered, which lets them vectorise, but inf and NaN keep their meaning.
_ARITHMETIC = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_INTERNAL = {**_ARITHMETIC, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# These three make functions that only compiled code may call. All but the first must not allocate:
# they skip the counting of references, which would cost more than the arithmetic of a small step.
allocating = numba.njit(**_INTERNAL)
compiled = numba.njit(**_INTERNAL, _nrt=False)
inlined = numba.njit(**_INTERNAL, _nrt=False, forceinline=True)


def entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk.

    Numba notices changes only to the function's own file. The name of the cache therefore carries
    a checksum of all the files that are compiled into it.
    """
    folder = Path(__file__).parent
    sources = [*sorted(folder.glob("*.py")), folder.parents[1] / "problem.py"]
    function.__qualname__ += f"_{zlib.crc32(b''.join(map(Path.read_bytes, sources))):08x}"
    return numba.njit(function, **_ARITHMETIC, cache=True, nogil=True)
