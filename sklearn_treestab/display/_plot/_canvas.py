"""matplotlib, imported only when something is drawn, and users' text in it."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from sklearn_treestab.metrics._registry import MEASURES
from sklearn_treestab.utils import Array

#: Okabe and Ito's colours, which readers with colour blindness can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BLUE, ORANGE = PALETTE[:2]
GREY = "#8a8f98"
#: The text properties under which users' text is drawn as it is.
LITERAL = {"parse_math": False, "usetex": False}


def pyplot() -> Any:
    """Import ``matplotlib.pyplot``, or say how to get it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib, which is the 'plot' extra of sklearn-treestab. "
            "Install it with: pip install matplotlib. stability_report works without."
        ) from error
    return plt


def axes(ax: Any, size: tuple[float, float] = (6.4, 4.4)) -> Any:
    """Return the user's axes, or new ones in a figure of ``size`` inches."""
    plt = pyplot()
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    elif not isinstance(ax, plt.Axes):
        raise TypeError(f"ax must be matplotlib Axes or None; got {type(ax).__name__}.")
    return ax


def one_line(text: Any) -> str:
    """Replace line breaks and other characters that no font draws with spaces."""
    return "".join(
        " " if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter
        for letter in str(text)
    )


@lru_cache(maxsize=4096)
def _letter_width(letter: str, families: tuple[str, ...]) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(family=list(families), size=1)

    def measure(text: str) -> float:
        return text_to_path.get_text_width_height_descent(text, font, False)[0]

    return measure(f"|{letter}|") - measure("||")


def width(text: str) -> float:
    """Measure one line, in units of the font's size."""
    families = tuple(pyplot().rcParams["font.family"])
    return sum(_letter_width(letter, families) for letter in text)


def _fitting(text: str, room: float) -> int:
    """Count the leading letters that fit."""
    families, used = tuple(pyplot().rcParams["font.family"]), 0.0
    for count, letter in enumerate(text):
        used += _letter_width(letter, families)
        if used > room:
            return max(count, 1)
    return len(text)


def wrap(text: Any, room: float, max_lines: int = 1) -> str:
    """Break text into lines. What is too long loses its middle, and keeps its end."""
    rest = one_line(text)
    lines: list[str] = []
    while (count := _fitting(rest, room)) < len(rest):
        if len(lines) == max_lines - 1:
            head = "" if lines else rest[: _fitting(rest, room / 2)]
            tail = _fitting(rest[::-1], room - width(head + "…"))
            rest = f"{head}…{rest[-tail:]}"
            break
        space = rest.rfind(" ", count // 3, count + 1)
        if space > 2 and rest[:space].endswith((" <=", " <", " >", " >=", " =")):
            space = rest.rfind(" ", 0, space)  # a sign stays with its number
        count = space if space > 0 else count
        lines.append(rest[:count])
        rest = rest[count:].lstrip()
    return "\n".join([*lines, rest])


def label_rows(ax: Any, names: Sequence[Any]) -> None:
    """Name the rows of a horizontal chart, from the top down."""
    labels = [wrap(name, 16) for name in names]
    ax.set_yticks(range(len(labels)), labels, **LITERAL)
    ax.set_ylim(len(labels) - 0.4, -0.6)


def note_rows(ax: Any, notes: Sequence[str], label: str = "") -> None:
    """Write a note to the right of each row of a horizontal chart."""
    side = ax.secondary_yaxis("right", ylabel=label)
    side.set_yticks(range(len(notes)), notes)
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)


def legend(ax: Any, handles: Sequence[Any], names: Sequence[Any], columns: int) -> Any:
    """Put a legend above the axes, where it hides nothing."""
    labels = [wrap(name, 44 / columns - 3) for name in names]
    box = ax.legend(
        handles,
        ["label"] * len(labels),  # matplotlib drops labels that start with "_"
        loc="lower left",
        bbox_to_anchor=(0, 1),
        borderaxespad=0.2,
        ncols=columns,
        frameon=False,
        fontsize="small",
    )
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)
    return box


def measure_label(name: str) -> str:
    """Name a measure on an axis, with its direction."""
    better = "higher" if MEASURES[name].greater_is_better else "lower"
    return f"{name} ({better} is more stable)"


def columns_of(table: Any, name: str, source: str, *wanted: str) -> list[Array]:
    """Return columns of a table, or say which function makes the right one."""
    if not hasattr(table, "keys") or not set(wanted) <= set(table.keys()):
        raise TypeError(
            f"{name} must be a table with the columns {', '.join(wanted)}. "
            f"Pass the result of {source}."
        )
    return [np.asarray(table[column]) for column in wanted]
