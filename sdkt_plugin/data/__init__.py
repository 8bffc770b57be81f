"""Datasets, and the episodes drawn from them."""
