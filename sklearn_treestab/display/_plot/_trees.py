"""Pictures of trees: one coloured by recurrence, and two with their edits.

Lengths are in units of the font's size, and every subtree owns a strip of the page, so
nothing overlaps at any scale.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn_treestab.display._boxes import (
    EDITS,
    Box,
    check_names,
    fold,
    recurrence_boxes,
    recurrence_key,
    trial_of,
)
from sklearn_treestab.display._plot._canvas import (
    GREY,
    LITERAL,
    axes,
    pyplot,
    width,
    wrap,
)
from sklearn_treestab.inspection import TreeDiff, tree_diff
from sklearn_treestab.inspection._diff._listing import move_text
from sklearn_treestab.inspection._diff._script import (
    RESTATED,
    ROUNDING,
    Edit,
    Side,
    kind_in_words,
)
from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.inspection._rules import rule_table
from sklearn_treestab.inspection._splits import MIN_ROWS, MIN_SIMILARITY, Recurrence
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._export._rate_text import rate_texts
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils._validation import check_count

_FONT_SIZE = 9
_ROOM, _LINE, _PAD, _GAP = 12.5, 1.3, 0.6, 0.8
_SMALL = 0.88
_INK, _SOFT_INK = "#16181d", "#33373f"
_RATE_MOVED = {"rate moved": "#e6d5ee"}


class TreeStabilityDisplay:
    """The full-data tree, with each split's verdict and how often it recurs.

    Each leaf shows its prediction, its rows, its mean best Jaccard match, and its
    observed rate or mean with a 95% interval.

    Parameters
    ----------
    tree : Tree
        The full-data tree.
    splits : dict of columns
        From :func:`split_stability`.
    rules : dict of columns
        From :func:`rule_stability`.
    significance : dict of columns, default=None
        From :func:`split_significance`. Without it, the splits have no verdicts.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.display import TreeStabilityDisplay
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree).fit(*load_iris(return_X_y=True))
    >>> TreeStabilityDisplay.from_estimator(evaluation).tree.n_nodes
    5
    """

    def __init__(
        self, tree: Tree, splits: Any, rules: Any, *, significance: Any = None
    ) -> None:
        self.tree, self.splits, self.rules = tree, splits, rules
        self.significance = significance
        #: A tree and its nodes as they are worded beside an evaluation's rows.
        self._worded: dict[Tree, Nodes] = {}

    @classmethod
    def from_estimator(
        cls,
        evaluation: Any,
        *,
        min_similarity: float = MIN_SIMILARITY,
        min_rows: int = MIN_ROWS,
        rounded: bool = False,
        max_depth: int | None = None,
        ax: Any = None,
    ) -> TreeStabilityDisplay:
        """Inspect a fitted evaluation, and draw its tree.

        Parameters
        ----------
        evaluation : StabilityCV
            Fitted, with a single tree of one target as its estimator.
        min_similarity : float, default=0.7
            As in :func:`split_stability`.
        min_rows : int, default=5
            As in :func:`split_stability`.
        rounded : bool, default=False
            As in :func:`split_stability`.
        max_depth : int, default=None
            As in :meth:`plot`.
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.

        Returns
        -------
        display : TreeStabilityDisplay
            The tables and the picture.
        """
        pyplot()
        resamples = Resamples(evaluation)
        found = Recurrence(resamples, min_similarity, min_rows, rounded)
        tables = found.table, rule_table(resamples, min_rows, rounded)
        tree = Tree(resamples.full_tree)
        display = cls(tree, *tables, significance=trial_of(resamples).table())
        display._worded = {tree: found.nodes}
        return display.plot(ax, max_depth=max_depth)

    def plot(
        self, ax: Any = None, *, max_depth: int | None = None
    ) -> TreeStabilityDisplay:
        """Draw the tree.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; the text shrinks to fit. By default, a figure that fits.
        max_depth : int, default=None
            Fold the nodes below this depth. By default, as many levels are shown as
            stay readable, with at most eight branches of a split.

        Returns
        -------
        self : object
            The display.
        """
        if not isinstance(self.tree, Tree):
            raise TypeError("tree must be a Tree. Pass as_tree(evaluation.estimator_).")
        tables = self.splits, self.rules, self.significance
        boxes = recurrence_boxes(self._worded.get(self.tree, self.tree._nodes), *tables)
        key = recurrence_key(self.significance)
        self.ax_ = draw_trees([("", boxes)], key, max_depth, ax)
        self.figure_ = self.ax_.figure
        return self


class TreeDiffDisplay:
    """Two trees side by side, with the edits from the first to the second marked.

    Each leaf shows the observed rate or mean of its training rows, where that is known.
    A leaf whose rate moved under the same label, by more than the diff's ``tolerance``,
    is marked too.

    Parameters
    ----------
    diff : TreeDiff
        From :func:`tree_diff`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import TreeDiffDisplay
    >>> X = [[0], [2], [4], [8]]
    >>> a = DecisionTreeClassifier().fit(X, ["low", "high", "high", "high"])
    >>> b = DecisionTreeClassifier().fit(X, ["low", "low", "high", "high"])
    >>> TreeDiffDisplay.from_estimators(a, b, X).diff.distance
    0.25
    """

    def __init__(self, diff: TreeDiff) -> None:
        self.diff = diff

    @classmethod
    def from_estimators(
        cls,
        a: Any,
        b: Any,
        X: Any = None,
        y: Any = None,
        *,
        names: Sequence[str] = ("before", "after"),
        max_depth: int | None = None,
        ax: Any = None,
    ) -> TreeDiffDisplay:
        """Compare two trees and draw them. For other costs, call :func:`tree_diff`.

        Parameters
        ----------
        a, b : estimator or Tree
            The old tree and the new one.
        X : {array-like, sparse matrix, dataframe}, default=None
            Rows that give the features' ranges.
        y : array-like of shape (n_rows,), default=None
            Values that give the range of a regression target.
        names : (str, str), default=("before", "after")
            As in :meth:`plot`.
        max_depth : int, default=None
            As in :meth:`plot`. The whole trees are still compared.
        ax : matplotlib Axes, default=None
            As in :meth:`plot`.

        Returns
        -------
        display : TreeDiffDisplay
            The diff and the picture.
        """
        pyplot()
        return cls(tree_diff(a, b, X, y)).plot(ax, names=names, max_depth=max_depth)

    def plot(
        self,
        ax: Any = None,
        *,
        names: Sequence[str] = ("before", "after"),
        max_depth: int | None = None,
    ) -> TreeDiffDisplay:
        """Draw both trees. Each edit is numbered by its row in ``diff.edits``.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; the text shrinks to fit. By default, a figure that fits.
        names : (str, str), default=("before", "after")
            The titles of the trees.
        max_depth : int, default=None
            Fold the nodes below this depth. By default, as many levels are shown as
            stay readable.

        Returns
        -------
        self : object
            The display.
        """
        if not isinstance(self.diff, TreeDiff):
            raise TypeError("diff must be a TreeDiff. Pass the result of tree_diff.")
        script, names = self.diff._script, check_names(names)
        trees = [
            (name, _edit_boxes(side, script.edits))
            for name, side in zip(names, (script.a, script.b), strict=True)
        ]
        has_moves = _mark_moved_rates(self.diff, *(boxes for _, boxes in trees))
        fills = EDITS | _RATE_MOVED if has_moves else EDITS
        key = f"Edit distance {self.diff.distance:.4g}.", fills
        self.ax_ = draw_trees(trees, key, max_depth, ax)
        self.figure_ = self.ax_.figure
        return self


def _mark_moved_rates(diff: TreeDiff, before: list[Box], after: list[Box]) -> bool:
    """Mark the kept leaves whose rate moved, and say whether there are any."""
    script, rates, marked = diff._script, diff.rate_changes, False
    if "rate_of" not in rates:
        return False
    olds = script.a.nodes.positions(rates["node_a"])
    news = script.b.nodes.positions(rates["node_b"])
    for place, (old, new) in enumerate(zip(olds, news, strict=True)):
        if script.a.partner[old] == new and not after[new].edited:
            before[old].fill = after[new].fill = _RATE_MOVED["rate moved"]
            after[new].details += (move_text(rates, place),)
            marked = True
    return marked


def _edit_boxes(side: Side, edits: list[Edit]) -> list[Box]:
    listed = [position for position, edit in enumerate(edits) if edit.kind != RESTATED]
    numbers = {position: number for number, position in enumerate(listed)}
    boxes = []
    for node, position in enumerate(side.edit.tolist()):
        box = Box(side.text[node], edge=side.answer[node], children=side.children(node))
        box.kind = "split" if box.children else "leaf"
        box.weight = side.nodes.weight[node]
        if position in numbers and edits[position].kind != ROUNDING:
            edit = edits[position]
            how = "added" if not edit.old else "changed" if edit.new else "removed"
            what = kind_in_words(edit.kind) if how == "changed" else how
            box.details = (f"#{numbers[position]} {what}",)
            box.fill, box.edited = EDITS[how], True
        boxes.append(box)
    leaves = side.nodes.leaves
    for leaf, rate in zip(leaves, rate_texts(side.nodes, leaves), strict=True):
        boxes[leaf].details = (rate,) * bool(rate) + boxes[leaf].details
    return boxes


@dataclass
class _Placed:
    """A box with its text wrapped, its size, and the place of its top centre."""

    box: Box
    title: str
    details: str
    edge: str
    width: float
    height: float
    #: The width of its subtree's strip, and where that begins.
    span: float = 0.0
    left: float = 0.0
    x: float = 0.0
    y: float = 0.0


def _extent(text: str, scale: float = 1.0) -> tuple[float, float]:
    lines = text.splitlines()
    # Hinting makes small text a little wider than its outline.
    return 1.06 * scale * max(map(width, lines), default=0), scale * _LINE * len(lines)


def _wrap_detail(line: str) -> str:
    """Break a line that is too long, before its interval if it ends in one."""
    room, (start, _, interval) = _ROOM / _SMALL, line.rpartition(" [")
    if start and line.endswith("]") and width(line) > room:
        return f"{wrap(start, room, 2)}\n{wrap(f'[{interval}', room, 2)}"
    return wrap(line, room, 2)


def _measure(box: Box) -> _Placed:
    title = wrap(box.title, _ROOM, 3)
    details = "\n".join(map(_wrap_detail, box.details))
    top, bottom = _extent(title), _extent(details, _SMALL)
    size = max(top[0], bottom[0]) + 2 * _PAD, top[1] + bottom[1] + 1.4 * _PAD
    return _Placed(box, title, details, wrap(box.edge, _ROOM * 0.7, 2), *size)


def _lay_out(levels: list[list[Box]], left: float, top: float) -> list[list[_Placed]]:
    placed = [[_measure(box) for box in level] for level in levels]
    families = [
        (one, [below[child] for child in one.box.children])
        for level, below in zip(placed, [*placed[1:], []], strict=True)
        for one in level
    ]
    for one, children in reversed(families):
        own = max(one.width, _extent(one.edge, _SMALL)[0]) + _GAP
        one.span = max(own, sum(child.span for child in children))
    placed[0][0].left = left
    for one, children in families:
        start = one.left + (one.span - sum(child.span for child in children)) / 2
        for child in children:
            child.left, start = start, start + child.span
    for one, children in reversed(families):
        one.x = one.left + one.span / 2
        if children:
            half = (max(one.width, _extent(one.edge, _SMALL)[0]) + _GAP) / 2
            middle = (children[0].x + children[-1].x) / 2
            one.x = min(max(middle, one.left + half), one.left + one.span - half)
    for depth, level in enumerate(placed):
        top += _edge_room(level) + 0.9 if depth else 0
        for one in level:
            one.y = top
        top += max(one.height for one in level)
    return placed


def _edge_room(level: list[_Placed]) -> float:
    return max(_extent(one.edge, _SMALL)[1] for one in level) + 1.0


def draw_trees(
    trees: list[tuple[str, list[Box]]],
    key: tuple[str, Mapping[str, str]],
    max_depth: int | None,
    ax: Any,
) -> Any:
    """Draw named trees side by side, over a titled key from labels to colours."""
    limits: tuple[int, float, float] = 6, 12 if len(trees) == 1 else 8, 8
    if max_depth is not None:
        limits = check_count(max_depth, "max_depth", 0), math.inf, math.inf
    has_names = any(name for name, _ in trees)
    layouts, right = [], 0.0
    for name, boxes in trees:
        layout = _lay_out(fold(boxes, *limits), right, 2.6 if has_names else 0.4)
        root = layout[0][0]
        layouts.append((wrap(name, root.span / 1.3), layout))
        right += root.span + 3
    right -= 3
    bottom = max(one.y + one.height for _, lay in layouts for one in lay[-1])
    key_width = _extent(key[0], _SMALL)[0] + 1
    key_width += sum(_extent(label, _SMALL)[0] + 2.7 for label in key[1])
    size = max(right, key_width) + 1, bottom + 3.4

    is_ours = ax is None
    ax = axes(ax, (size[0] * _FONT_SIZE / 72, size[1] * _FONT_SIZE / 72))
    if is_ours:
        ax.figure.set_layout_engine("none")
        ax.set_position((0, 0, 1, 1))
    ax.set_axis_off()
    # The text is as large as the axes allow, and the picture keeps its proportions.
    points = ax.get_window_extent().size * 72 / ax.figure.dpi
    unit = min(points[0] / size[0], points[1] / size[1], 1.4 * _FONT_SIZE)
    across, down = points / unit
    ax.set(xlim=((right - across) / 2, (right + across) / 2), ylim=(down, 0))
    pen = _Pen(ax, unit)
    for name, layout in layouts:
        root = layout[0][0]
        pen.write(root.left + root.span / 2, 0.5, name, 1.2)
        pen.tree(layout)
        if root.left:
            ax.vlines(root.left - 1.5, 0.5, bottom, color="#d5d7db", lw=0.1 * unit)
    pen.key((right - key_width) / 2, bottom + 1.6, *key)
    return ax


@dataclass
class _Pen:
    """Draws on axes whose unit is ``unit`` points."""

    ax: Any
    unit: float

    def write(
        self, x: float, top: float, text: str, scale: float = 1.0, **style: Any
    ) -> None:
        if text:
            style = {"ha": "center", "va": "center", "color": _INK} | style
            middle = top + _extent(text, scale)[1] / 2
            size = scale * self.unit
            self.ax.text(x, middle, text, size=size, **LITERAL, **style)

    def frame(self, x: float, y: float, size: tuple[float, float], box: Box) -> None:
        from matplotlib.patches import FancyBboxPatch

        patch = FancyBboxPatch(
            (x, y),
            *size,
            boxstyle="square,pad=0"
            if box.kind == "leaf"
            else "round,pad=0,rounding_size=0.5",
            facecolor=box.fill,
            edgecolor=_SOFT_INK if box.edited else GREY,
            linestyle="--" if box.kind == "folded" else "-",
            linewidth=self.unit * (0.15 if box.edited else 0.09),
            zorder=2.5,
        )
        self.ax.add_patch(patch)

    def tree(self, layout: list[list[_Placed]]) -> None:
        for level, below in zip(layout, [*layout[1:], []], strict=True):
            for one in level:
                self.frame(
                    one.x - one.width / 2, one.y, (one.width, one.height), one.box
                )
                top = one.y + 0.7 * _PAD
                self.write(one.x, top, one.title)
                top += _extent(one.title)[1]
                self.write(one.x, top, one.details, _SMALL, color=_SOFT_INK)
                for child in one.box.children:
                    self.edge(one, below[child], _edge_room(below))

    def edge(self, parent: _Placed, child: _Placed, room: float) -> None:
        fork, height = child.y - room, _extent(child.edge, _SMALL)[1]
        label = child.y - 0.4 - height
        # The line breaks for its label.
        xs = [parent.x, parent.x, child.x, child.x, math.nan, child.x, child.x]
        ys = [parent.y + parent.height, fork, fork, label, math.nan, label + height]
        self.ax.plot(xs, [*ys, child.y], color=GREY, linewidth=0.09 * self.unit)
        self.write(child.x, label, child.edge, _SMALL, color=_SOFT_INK)

    def key(self, x: float, y: float, title: str, fills: Mapping[str, str]) -> None:
        self.write(x, y, title, _SMALL, ha="left")
        x += _extent(title, _SMALL)[0] + 1
        for label, fill in fills.items():
            self.frame(x, y, (1.1, 1.1), Box("", fill=fill))
            self.write(x + 1.5, y, label, _SMALL, ha="left")
            x += _extent(label, _SMALL)[0] + 2.7
