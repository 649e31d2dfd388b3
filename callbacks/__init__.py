"""Everything that a run writes or shows. Training does not depend on any of it."""

from pkgutil import extend_path

from callbacks.checkpoints import Checkpoints
from callbacks.export import Export
from callbacks.hub import HubUpload
from callbacks.metrics import MetricsFile
from callbacks.progress import Progress
from callbacks.report import Report
from callbacks.results import Results
from callbacks.rollouts import RolloutLog
from callbacks.summary import Summary
from callbacks.wandb import Wandb

__path__ = extend_path(__path__, __name__)  # so that class paths reach a user's own callbacks/ folder too
__all__ = [
    "Checkpoints",
    "Export",
    "HubUpload",
    "MetricsFile",
    "Progress",
    "Report",
    "Results",
    "RolloutLog",
    "Summary",
    "Wandb",
]
