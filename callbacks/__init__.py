"""Everything that a run writes or shows. Training does not depend on any of it."""

from callbacks.checkpoints import Checkpoints
from callbacks.export import Export
from callbacks.hub import HubUpload
from callbacks.metrics import MetricsFile
from callbacks.progress import Progress
from callbacks.rollouts import RolloutLog
from callbacks.summary import Summary

__all__ = ["Checkpoints", "Export", "HubUpload", "MetricsFile", "Progress", "RolloutLog", "Summary"]
