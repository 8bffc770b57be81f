"""A classifier for your own images, which explains itself with the few of them that it keeps."""

from sdkt_plugin.classifier.fit import Fitted, fit_images
from sdkt_plugin.classifier.image_classifier import ImageClassifier
from sdkt_plugin.classifier.model_file import load_classifier, save_classifier

__all__ = ["Fitted", "ImageClassifier", "fit_images", "load_classifier", "save_classifier"]
