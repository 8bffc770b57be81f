"""The relevance vector machine, batched over tasks and outputs. It knows only tensors."""

from sdkt_plugin.rvm.design import Pairwise
from sdkt_plugin.rvm.evidence import fit_weights, log_evidence
from sdkt_plugin.rvm.fit import Fit, Posterior
from sdkt_plugin.rvm.fixed_point import solve_fixed_point
from sdkt_plugin.rvm.solver import solve

__all__ = [
    "Fit",
    "Pairwise",
    "Posterior",
    "fit_weights",
    "log_evidence",
    "solve",
    "solve_fixed_point",
]
