"""One GPU program a problem, for small problems on CUDA."""
