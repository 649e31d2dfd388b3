"""One HTML page about one or several runs. It reads only run folders, and imports no torch."""

from rlmodules.report.page import write_report

__all__ = ["write_report"]
