"""Strategies that first fit the kernel's metric to the task."""
