"""Pictures of trees: one coloured by recurrence, and two with their edits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn_treestab.display._boxes import RECURRENCE, WHITE, Box, recurrence_boxes
from sklearn_treestab.display._canvas import pyplot
from sklearn_treestab.display._diagram import draw_trees
from sklearn_treestab.inspection import TreeDiff, tree_diff
from sklearn_treestab.inspection._diff_side import Side
from sklearn_treestab.inspection._edit_script import RESTATED, ROUNDING, Edit
from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.inspection._rules import rule_table
from sklearn_treestab.inspection._splits import MIN_ROWS, MIN_SIMILARITY, Recurrence
from sklearn_treestab.tree import Tree

_EDITS = {"kept": WHITE, "changed": "#f7ee9c", "removed": "#f2a35e", "added": "#72b4e0"}


class TreeStabilityDisplay:
    """The full-data tree, with each test coloured by how often it recurs.

    Each leaf shows its prediction, its rows, and its mean best Jaccard match.

    Parameters
    ----------
    tree : Tree
        The full-data tree.
    splits : dict of columns
        From :func:`split_stability`.
    rules : dict of columns
        From :func:`rule_stability`.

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

    def __init__(self, tree: Tree, splits: Any, rules: Any) -> None:
        self.tree, self.splits, self.rules = tree, splits, rules

    @classmethod
    def from_estimator(
        cls,
        evaluation: Any,
        *,
        min_similarity: float = MIN_SIMILARITY,
        min_rows: int = MIN_ROWS,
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
        found = Recurrence(resamples, min_similarity, min_rows)
        display = cls(Tree(found.nodes), found.table, rule_table(resamples, min_rows))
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
            stay readable, with at most eight branches of a test.

        Returns
        -------
        self : object
            The display.
        """
        if not isinstance(self.tree, Tree):
            raise TypeError("tree must be a Tree. Pass as_tree(evaluation.estimator_).")
        boxes = recurrence_boxes(self.tree._nodes, self.splits, self.rules)
        key = "Test recurs in:", RECURRENCE
        self.ax_ = draw_trees([("", boxes)], key, max_depth, ax)
        self.figure_ = self.ax_.figure
        return self


class TreeDiffDisplay:
    """Two trees side by side, with the edits from the first to the second marked.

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
        if isinstance(names, str) or len(names) != 2:
            raise ValueError(f"names must hold two titles; got {names!r}.")
        script = self.diff._script
        trees = [
            (str(name), _edit_boxes(side, script.edits))
            for name, side in zip(names, (script.a, script.b), strict=True)
        ]
        key = f"Edit distance {self.diff.distance:.4g}.", _EDITS
        self.ax_ = draw_trees(trees, key, max_depth, ax)
        self.figure_ = self.ax_.figure
        return self


def _edit_boxes(side: Side, edits: list[Edit]) -> list[Box]:
    listed = [position for position, edit in enumerate(edits) if edit.kind != RESTATED]
    numbers = {position: number for number, position in enumerate(listed)}
    boxes = []
    for node, position in enumerate(side.edit.tolist()):
        box = Box(side.text[node], edge=side.answer[node], children=side.children(node))
        box.kind = "test" if box.children else "leaf"
        box.weight = side.nodes.weight[node]
        if position in numbers and edits[position].kind != ROUNDING:
            edit = edits[position]
            how = "added" if not edit.old else "changed" if edit.new else "removed"
            what = edit.kind if how == "changed" else how
            box.details = (f"#{numbers[position]} {what}",)
            box.fill, box.edited = _EDITS[how], True
        boxes.append(box)
    return boxes
