"""Adaptation strategies: each turns the features of a support set into a kernel head."""
