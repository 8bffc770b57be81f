"""MLflow as a mirror of run and sweep folders, which stay the only source of truth."""

from sdkt_plugin.tracking.tracker import Tracker

__all__ = ["Tracker"]
