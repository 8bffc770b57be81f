"""Rank-one updates in compiled code, for small problems on the CPU."""
