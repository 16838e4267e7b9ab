"""Prints tables, and validates the output paths of commands."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mab_envs.errors import InvalidValueError

if TYPE_CHECKING:
    import pandas as pd

UNLIMITED_WIDTH = 10_000  # A number is never truncated to fit the terminal.


def print_table(frame: "pd.DataFrame") -> None:
    """Print all of `frame`, including its index if that is named."""
    frame = frame.reset_index() if any(frame.index.names) else frame
    print_rows(list(frame.columns), list(frame.itertuples(index=False)))


def print_rows(headings: Sequence[object], rows: Iterable[Iterable[object]]) -> None:
    """Print a table whose first column is left-aligned and whose others are right-aligned."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from agents.reports.cells import format_cell

    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(Text(str(heading)), justify="right" if index else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(format_cell(value)) for value in row))
    Console(width=UNLIMITED_WIDTH).print(table)


def format_interval(estimate: float, low: float, high: float, sign: str = "") -> list[str]:
    """Return an estimate and its interval, with two digits of the distance to the nearer bound."""
    if math.isnan(estimate):
        return ["", ""]
    distance = min(estimate - low, high - estimate)
    if math.isfinite(high - low):
        distance = max(distance, (high - low) / 50)
    distance = distance if 0 < distance < math.inf else 1e-3
    spec = f"{sign}z,.{max(1 - math.floor(math.log10(distance)), 0)}f"
    return [f"{estimate:{spec}}", f"{low:{spec}} to {high:{spec}}"]


def check_writable(*paths: Path | None) -> None:
    """Reject a path that cannot be written, before the computation starts."""
    for path in filter(None, paths):
        if path.is_dir():
            raise InvalidValueError(f"{path} is a directory; give a file path")
        if not path.parent.is_dir():
            raise InvalidValueError(f"cannot write {path}: there is no directory {path.parent}")


def resolve_plot_path(path: Path) -> Path | None:
    """Return the validated path of a plot option, or None if its value is "none"."""
    if str(path).lower() == "none":
        return None
    from agents.common.files import get_figure_format

    check_writable(path)
    get_figure_format(path)
    return path


def check_csv_path(csv: Path | None, inputs: list[Path]) -> None:
    """Reject a `--csv` path that cannot be written or that is one of `inputs`."""
    check_writable(csv)
    if csv and csv.exists() and any(path.is_file() and path.samefile(csv) for path in inputs):
        raise InvalidValueError(f"--csv would overwrite the input {csv}")


def resolve_output_paths(plot: Path, csv: Path | None, inputs: list[Path]) -> Path | None:
    """Validate the options `--plot` and `--csv`, and return the path of the plot, if any."""
    plot_path = resolve_plot_path(plot)
    if plot_path and csv and plot_path.resolve() == csv.resolve():
        raise InvalidValueError("--plot and --csv must name different paths")
    check_csv_path(csv, inputs)
    return plot_path
