"""A classifier for your own images, which explains itself with the few of them that it keeps."""

from sdkt_plugin.classifier.evaluation import Tested, evaluate_images
from sdkt_plugin.classifier.fit import fit_images
from sdkt_plugin.classifier.fitted import Fitted, Suspect
from sdkt_plugin.classifier.image_classifier import ImageClassifier
from sdkt_plugin.classifier.model_file import load_classifier, save_classifier
from sdkt_plugin.classifier.onnx_file import export_onnx

__all__ = [
    "Fitted",
    "ImageClassifier",
    "Suspect",
    "Tested",
    "evaluate_images",
    "export_onnx",
    "fit_images",
    "load_classifier",
    "save_classifier",
]
