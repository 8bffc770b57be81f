"""Backbones: the networks that turn inputs into features."""
