"""The public names of `sdkt_plugin`."""

from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.dataset import ClassSplit, Dataset, Protocol, Split
from sdkt_plugin.api.episode import (
    Episode,
    class_means,
    class_scores,
    code_targets,
    count_ways,
    with_output_axis,
)
from sdkt_plugin.api.head import Explanation, Head, Prediction, require_finite
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.method import FeatureMethod, KernelMethod, Method, Problem
from sdkt_plugin.api.strategy import KernelStrategy, Strategy, Support
from sdkt_plugin.base.errors import DivergedError, SdktError, SdktWarning
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.settings import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from sdkt_plugin.config.run_config import RunConfig, configure
from sdkt_plugin.data.torchmeta_compat import import_torchmeta
from sdkt_plugin.data.torchmeta_dataset import TorchmetaDataset
from sdkt_plugin.engine.assembly import build_method
from sdkt_plugin.engine.experiment import evaluate, run
from sdkt_plugin.engine.runs import Run, load_run
from sdkt_plugin.kernels import kernel_design, kernel_matrix
from sdkt_plugin.records.result import Result
from sdkt_plugin.strategies.gp import ExactGP
from sdkt_plugin.strategies.relevance import RVM, SharedRVM
from sdkt_plugin.strategies.subsets import SubsetStrategy
from sdkt_plugin.strategies.svm import SVM

__all__ = [
    "RVM",
    "SVM",
    "Backbone",
    "Calibration",
    "ClassSplit",
    "Dataset",
    "DivergedError",
    "Episode",
    "ExactGP",
    "Explanation",
    "FeatureMethod",
    "Head",
    "KernelHead",
    "KernelMethod",
    "KernelStrategy",
    "Method",
    "NonNegativeFloat",
    "NonNegativeInt",
    "PositiveFloat",
    "PositiveInt",
    "Prediction",
    "Problem",
    "Protocol",
    "Result",
    "Run",
    "RunConfig",
    "SdktError",
    "SdktWarning",
    "SharedRVM",
    "Split",
    "Strategy",
    "SubsetStrategy",
    "Support",
    "TorchmetaDataset",
    "build_method",
    "class_means",
    "class_scores",
    "code_targets",
    "configure",
    "count_ways",
    "evaluate",
    "evaluating",
    "import_torchmeta",
    "kernel_design",
    "kernel_matrix",
    "load_run",
    "require_finite",
    "run",
    "with_output_axis",
]
