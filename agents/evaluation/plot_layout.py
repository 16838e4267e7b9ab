"""Lays out the panels of a result in a figure, with a legend."""

import os
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from agents.common import plot_style
from agents.common.files import get_figure_format
from agents.evaluation.plots import (
    MAX_PLOTTED_ARMS,
    PANELS,
    Styles,
    create_styles,
    get_marker_style,
    get_reference_style,
    is_within_scale,
)
from agents.evaluation.result_data import ResultData, get_reference_name
from mab_envs.checks import check_boolean, check_choice, check_pair, check_positive
from mab_envs.errors import InvalidTypeError, InvalidValueError

# Figure dimensions, in inches.
_MIN_HEIGHT, _MARGIN_HEIGHT, _ARM_ROW_HEIGHT, _AGENT_ROW_HEIGHT = 4.0, 1.2, 0.19, 0.247
_CHARACTER_WIDTH, _ARM_NAMES_WIDTH, _MAX_SIZE = 0.075, 2.5, 100
_MIN_WIDTH_FOR_SIDE_LEGEND = 6.0


def plot_result(
    result: ResultData,
    panels: Sequence[str],
    path: str | os.PathLike[str] | None,
    ax: Axes | Sequence[Axes] | None,
    log_x: bool,
    log_y: bool,
    size: tuple[float, float] | None,
    colors: Mapping[str, object] | Sequence[object] | None,
) -> Figure:
    """Return the figure of `Result.plot`, and save it if there is a `path`."""
    panels = _resolve_panels(result, panels, has_axes=ax is not None)
    styles = _resolve_styles(result.labels, colors)
    log_x, log_y = check_boolean("log_x", log_x), check_boolean("log_y", log_y)
    if log_y and all(PANELS[panel].has_categorical_y for panel in panels):
        raise InvalidValueError(f"log_y does not apply to {panels[0]!r}, whose values are on x")
    if path is not None:
        get_figure_format(path)
    handles, labels = create_legend_entries(result, panels, styles)
    texts = [plot_style.format_label(label) for label in labels]
    has_legend = set(panels) != {"final_regret"}
    if ax is None:
        figure, all_axes = _create_figure(result, panels, size, texts if has_legend else [])
    else:
        figure, all_axes = _validate_axes(ax, len(panels), size)
    for panel, axes in zip(map(PANELS.__getitem__, panels), all_axes, strict=True):
        panel.draw(result, axes, styles)
        if log_x:
            axes.set(autoscalex_on=True, xscale="log")
        if log_y and not panel.has_categorical_y:
            axes.set(autoscaley_on=True, yscale="log")
    # A figure that the caller lays out, or a narrow one, has no room for a title or a side legend.
    if ax is None and figure.get_figwidth() >= _MIN_WIDTH_FOR_SIDE_LEGEND:
        all_axes[0].set_title(plot_style.format_label(result.title, 80), loc="left", fontsize=11)
        if has_legend:
            location = "outside right upper"
            plot_style.create_legend(figure, handles, labels, loc=location, handlelength=2.8)
    elif has_legend:
        plot_style.create_legend(all_axes[0], handles, labels, handlelength=2.8)
    if ax is None and (warning := result.env_notes.get("warning")):
        figure.supxlabel(textwrap.fill(warning, 100), fontsize=9)
    plot_style.apply_fallback_fonts(figure)
    if path is not None:
        plot_style.save_figure(figure, path)
    return figure


def _resolve_panels(result: ResultData, panels: Sequence[str], has_axes: bool) -> list[str]:
    if not panels:
        panels = ["regret" if result.horizon > 1 else "final_regret"]
        if "regret" not in result.metrics:
            panels = ["reward"]
        if result.has_named_arms and not has_axes:
            panels = [*panels, "pulls"]
    names = [check_choice("panel", panel, PANELS) for panel in panels]
    for name in names:
        result.require_metric(PANELS[name].metric)
    return names


def _resolve_styles(
    labels: list[str], colors: Mapping[str, object] | Sequence[object] | None
) -> Styles:
    styles = create_styles(labels)
    if colors is not None and not isinstance(colors, Mapping):
        if isinstance(colors, str) or not hasattr(colors, "__len__") or len(colors) < len(labels):
            raise InvalidValueError(
                f"colors must be a dict by label or a list of {len(labels)} colours, "
                f"got {colors!r:.60}"
            )
        colors = dict(zip(labels, colors, strict=False))  # A palette may be longer.
    for label, color in (colors or {}).items():
        if not is_color_like(color):
            raise InvalidValueError(f"colors must hold Matplotlib colours, got {color!r:.60}")
        styles[check_choice("label in colors:", label, labels)]["color"] = color
    return styles


def _create_figure(
    result: ResultData, panels: list[str], size: tuple[float, float] | None, legend: list[str]
) -> tuple[Figure, list[Axes]]:
    arm_count = min(len(result.setup.arm_names), MAX_PLOTTED_ARMS) if "pulls" in panels else 0
    row_height = max(len(result.labels) * _AGENT_ROW_HEIGHT, arm_count * _ARM_ROW_HEIGHT)
    height = max(_MIN_HEIGHT, _MARGIN_HEIGHT + row_height)
    figure, all_axes = plot_style.create_figure(len(panels), height=height)
    width = figure.get_figwidth() + _CHARACTER_WIDTH * max(map(len, legend), default=0)
    width += _ARM_NAMES_WIDTH if "pulls" in panels else 0
    if size is not None:
        width, height = (
            check_positive("size", x, _MAX_SIZE)
            for x in check_pair("size", size, "(width, height)")
        )
    figure.set_size_inches(width, height)
    return figure, all_axes


def _validate_axes(ax: object, panel_count: int, size: object) -> tuple[Figure, list[Axes]]:
    all_axes = np.ravel(np.array(ax, object)).tolist()
    if not all(isinstance(axes, Axes) for axes in all_axes):
        raise InvalidTypeError(f"ax must be Matplotlib axes or a list of them, got {ax!r:.60}")
    if len(all_axes) != panel_count:
        raise InvalidValueError(f"ax has {len(all_axes)} axes for {panel_count} panel(s)")
    if size is not None:
        raise InvalidValueError("size applies to a new figure; pass ax or size, not both")
    return all_axes[0].figure.figure, all_axes  # The axes may be in a subfigure.


def create_legend_entries(
    result: ResultData, panels: Sequence[str], styles: Styles
) -> tuple[list[Line2D], list[str]]:
    """Return the handles and the labels of the legend, with the top curve first."""
    labels = result.ranking()[:: -1 if "regret" in result.metrics else 1]
    has_markers = any(PANELS[panel].has_markers for panel in panels)
    handles = []
    for label in labels:
        marker_style = get_marker_style(result.labels.index(label)) if has_markers else {}
        handles.append(Line2D([], [], **styles[label] | marker_style))
    for key, line in result.references.items() if "regret" in panels else ():
        if np.isnan(line[-1]):
            continue
        is_drawn = is_within_scale(result, key)
        handles.append(Line2D([], [], visible=is_drawn, **get_reference_style(key, line)))
        name = get_reference_name(key)
        labels.append(name if is_drawn else f"{name}: {line[-1]:,.5g}, off the scale")
    return handles, labels
