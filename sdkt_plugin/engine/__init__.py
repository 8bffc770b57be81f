"""Builds, trains and tests."""
