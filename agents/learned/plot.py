"""Plots a learning curve."""

import os
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from agents.common import plot_style
from agents.evaluation.result_data import get_reference_name
from mab_envs.errors import InvalidValueError


def plot_curve(record: dict[str, Any], path: str | os.PathLike[str] | None) -> Figure:
    """Plot the curve and the baselines of a training record, and save to `path` if given."""
    if not record["curve"]:
        raise InvalidValueError(
            "this model was not evaluated in training, so it has no learning curve"
        )
    steps, mean, se = np.array(record["curve"], float).T
    metric = record.get("metric", "regret")
    figure, (axes,) = plot_style.create_figure()
    style = plot_style.get_line_style(0)
    lines = axes.plot(steps, mean, marker="o", markersize=4, **style)
    axes.fill_between(steps, mean - 1.96 * se, mean + 1.96 * se, alpha=0.2, lw=0, **style)
    for name, value in record["baselines"].items():
        style = (
            plot_style.get_line_style(1)
            if name == "Thompson"
            else {"color": "black", "linewidth": 1}
        )
        lines.append(axes.axhline(value, **style))
    names = map(get_reference_name, record["baselines"])
    plot_style.create_legend(axes, lines, [record["class"], *names])
    axes.set(xlabel="training steps", ylabel=f"mean {metric}, with 95% interval", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    title = f"{record['env']}: {record['validation_runs']:,} held-out runs"
    axes.set_title(plot_style.format_label(title, 80), loc="left", fontsize=11)
    if path is not None:
        plot_style.save_figure(figure, path)
    return figure
