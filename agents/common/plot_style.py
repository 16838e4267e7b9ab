"""The style of all figures, which suits colour-blind readers and print."""

import io
import os
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

from agents.common.files import get_figure_format
from agents.common.math_labels import split_formulas
from mab_envs.files import open_atomic

Style = dict[str, Any]  # keyword arguments of `Axes.plot`

MAX_LABEL_LENGTH = 60
_LAST_DEFAULT_FONT_CHARACTER = "\u052f"  # the end of the Latin, Greek and Cyrillic blocks
# The Okabe-Ito palette without yellow, which is faint on white. Black is for reference lines.
_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
COLORS = (*_OKABE_ITO, "#777777", "#882255", "#332288")
_LINE_STYLES = ("-", (0, (5, 1.5)), (0, (4, 1.2, 1, 1.2)), (0, (1, 1)))
# Fonts for the scripts that Matplotlib's default font lacks.
_FALLBACK_FONTS = (
    *("Noto Sans", "Arial Unicode", "PingFang", "Hiragino Sans", "Microsoft YaHei", "Nirmala"),
)


class NotebookFigure(Figure):
    """A figure that displays in a notebook without pyplot and its global state."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def create_figure(
    columns: int = 1, rows: int = 1, height: float = 4.0
) -> tuple[Figure, list[Axes]]:
    """Return a figure whose rows are `height` inches high, and its axes in row-major order."""
    figure = NotebookFigure(figsize=(1 + 5.4 * columns, height * rows), layout="constrained")
    all_axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25, linewidth=0.6)
        axes.set_axisbelow(True)
    return figure, all_axes


def get_line_style(index: int) -> Style:
    """Return the colour and the line style of series `index`; the first 36 are distinct."""
    return {
        "color": COLORS[index % len(COLORS)],
        "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
    }


def format_label(text: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `text` as a single line of at most `max_length` characters, with mathtext escaped.

    Under `enable_math`, a label with formulas keeps them, and is not shortened.
    """
    line = " ".join(str(text).split())
    if len(pieces := split_formulas(line)) > 1:
        return "$".join(piece.replace("$", r"\$") for piece in pieces)
    return (line if len(line) <= max_length else line[: max_length - 1] + "…").replace("$", r"\$")


def create_legend(
    parent: Axes | Figure, handles: Sequence[Artist], labels: Sequence[str], **options: Any
) -> None:
    """Add a legend that shows each label literally, even one that starts with an underscore."""
    legend_artist = parent.legend(
        handles, [" "] * len(labels), frameon=False, fontsize=9, **options
    )
    for text, label in zip(legend_artist.get_texts(), labels, strict=True):
        text.set_text(format_label(label))


def apply_fallback_fonts(figure: Figure) -> None:
    """Add the installed fallback fonts to each text that the default font cannot render."""
    families = {font.name for font in fontManager.ttflist if font.name.startswith(_FALLBACK_FONTS)}
    for text in figure.findobj(Text):
        if max(text.get_text(), default="") > _LAST_DEFAULT_FONT_CHARACTER:
            text.set_fontfamily([*text.get_fontfamily(), *sorted(families)])


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure atomically as PNG, or as SVG or PDF with selectable text."""
    apply_fallback_fonts(figure)
    file_format, fonts = get_figure_format(path), {"svg.fonttype": "none", "pdf.fonttype": 42}
    with matplotlib.rc_context(fonts), open_atomic(path) as file:  # type: ignore[arg-type]
        figure.savefig(file, format=file_format, dpi=150)
