"""Accuracy against sparsity across runs: Pareto fronts, tables and plots."""
