"""The registers and spills of the solver's Triton kernel at each size. It needs no GPU.

python benchmarks/registers.py [--capability 90]
"""

import argparse
import re
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

from sdkt_plugin.rvm.backends.triton import backend
from sdkt_plugin.rvm.backends.triton.kernel import search

CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def compiled(slots: int, columns: int, outputs: int, capability: int) -> CompiledKernel:
    """The binary of a launch, whose tensors are aligned as torch's allocator aligns them."""
    pointers = ["*fp64"] * 7 + ["*i64", "*i32"]
    types = pointers + ["i32"] * 7 + ["constexpr"] * 3
    source = ASTSource(
        search,
        dict(zip(search.arg_names, types, strict=True)),
        {"M": slots, "P": columns, "C": outputs},
        {(place,): [["tt.divisibility", 16]] for place in range(len(pointers))},
    )
    options = backend.launch_options(slots, columns, outputs)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def usage(binary: CompiledKernel) -> dict[str, int]:
    """What one thread needs."""
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(binary.asm["cubin"])
        report = subprocess.check_output([CUOBJDUMP, "-res-usage", file.name], text=True)
    registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", report)[0]
    return {"registers": int(registers), "spilled bytes": int(stack)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capability", type=int, default=90)
    capability = parser.parse_args().capability
    for slots in backend.TILES:
        for columns in (2**power for power in range(5, backend.MAX_COLUMNS.bit_length())):
            for outputs in (1, 8, backend.MAX_QUALITY_ENTRIES // columns):
                needs = usage(compiled(slots, columns, outputs, capability))
                print(f"{slots} slots, {columns} columns, {outputs} outputs: {needs}", flush=True)
