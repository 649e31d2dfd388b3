"""Puts the data, the scripts and the style into one file."""

from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from rlmodules import files
from rlmodules.errors import ConfigError, require
from rlmodules.folder import REPORT
from rlmodules.logs import printable
from rlmodules.report import curves, rollouts
from rlmodules.report.runs import LoggedRun, experiments, read_runs

PAGE_BYTES, ROLLOUT_BYTES = 9_500_000, 3_500_000


def write_report(runs: list[Path], output: Path | None = None, *, finished: bool = False) -> Path:
    """Write the page, and return its path: by default in the run's folder, or for several runs in the working one.

    `finished` is for a run that writes its own last page, before its folder says that it has finished.
    """
    logged = read_runs([Path(run) for run in runs])
    output = Path(output) if output else logged[0].folder / REPORT if len(logged) == 1 else Path(REPORT)
    output = output / REPORT if output.is_dir() else output
    require(output.suffix.lower() in (".html", ".htm"), f"The report is a web page, so '{output}' must end in .html.")
    page = _render(logged, finished)
    try:
        files.write_text(output, page)
    except OSError as error:
        raise ConfigError(f"Cannot write '{output}': {error.strerror}.") from error
    return output


def _render(runs: list[LoggedRun], finished: bool) -> str:
    compared = experiments(runs)
    lines, notes = curves.lines(compared)
    plotly = (resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    labelled = [
        {"label": e.label if len(compared) > 1 else "", "runs": len(e.runs), "lines": own}
        for e, own in zip(compared, lines, strict=True)
    ]
    room = min(PAGE_BYTES - len(plotly) - len(rollouts.embedded(labelled)), ROLLOUT_BYTES)
    selections = {run.name: rollouts.select(run.folder, room // len(runs)) for run in runs}
    data = {"experiments": labelled, "groups": {name: selection.groups for name, selection in selections.items()}}
    templates = Environment(loader=PackageLoader("rlmodules.report", "web"), autoescape=True, finalize=_encodable)
    return templates.get_template("page.html").render(
        runs=runs,
        finished=finished,
        experiments=compared,
        curve_notes=notes,
        selections=selections,
        data=rollouts.embedded(data),
        plotly=plotly,
    )


def _encodable(value: Any) -> Any:
    """A folder's name or a config may hold what UTF-8 cannot."""
    return printable(value) if type(value) is str else value
