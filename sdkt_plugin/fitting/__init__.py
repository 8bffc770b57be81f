"""Fitting and cross-validating a head on one labelled set of features."""
