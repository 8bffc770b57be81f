"""The GPyTorch kernels that sit on a backbone's features, and the matrices made from them.

A registered kernel is any GPyTorch kernel class that is built from the number of features. All
tensors have a leading task axis: features are `(tasks, items, d)`.
"""

from sdkt_plugin.kernels.composite import Ensemble, Tanimoto, WithTanimoto, member_matrices
from sdkt_plugin.kernels.dot_product import (
    BatchNormArcCosine,
    BatchNormCosine,
    Cosine,
    Linear,
    centred,
    points_of,
    uncentred,
)
from sdkt_plugin.kernels.matrices import (
    MAX_DENSE_ITEMS,
    Design,
    TaskScaled,
    compared_points,
    kernel_design,
    kernel_diagonal,
    kernel_matrix,
    scaled_to_task,
    squared_distances,
    task_values,
)
from sdkt_plugin.kernels.prior_mean import PriorMean, prior_mean_of
from sdkt_plugin.kernels.standard import RBF, BatchNormRBF, Matern, Polynomial, Spectral, TaskRBF

__all__ = [
    "MAX_DENSE_ITEMS",
    "RBF",
    "BatchNormArcCosine",
    "BatchNormCosine",
    "BatchNormRBF",
    "Cosine",
    "Design",
    "Ensemble",
    "Linear",
    "Matern",
    "Polynomial",
    "PriorMean",
    "Spectral",
    "Tanimoto",
    "TaskRBF",
    "TaskScaled",
    "WithTanimoto",
    "centred",
    "compared_points",
    "kernel_design",
    "kernel_diagonal",
    "kernel_matrix",
    "member_matrices",
    "points_of",
    "prior_mean_of",
    "scaled_to_task",
    "squared_distances",
    "task_values",
    "uncentred",
]
