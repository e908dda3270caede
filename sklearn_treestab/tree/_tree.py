"""The library-neutral tree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_treestab.tree._export._rate_text import leaf_notes
from sklearn_treestab.tree._export._rules import leaf_title, outline, rule_texts
from sklearn_treestab.tree._export._wording import with_rounded, worded_for
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import predict, predict_proba, route, walk
from sklearn_treestab.tree._serialize._json import digest_of, read_json, write_json
from sklearn_treestab.tree._serialize._nested import read_nested, write_nested
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_table
from sklearn_treestab.utils._validation import ParameterError, check_flag


class Tree:
    """An immutable decision tree, whichever library grew it.

    Get one from :func:`as_tree`, :func:`as_trees`, :meth:`from_nested` or
    :meth:`from_json`; the constructor is not public. A split is a numeric threshold, or
    a split of categories into any number of branches. ``print(tree)`` shows one
    line per branch, with each leaf's prediction, its training rows or their weight,
    and their observed rate or mean with its 95% interval.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import as_tree
    >>> iris = load_iris(as_frame=True)
    >>> model = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> model = model.fit(iris.data, iris.target_names[iris.target])
    >>> print(as_tree(model))
    petal width (cm) <= 0.8: setosa (50 rows; 100% setosa [92.4%, 100%])
    petal width (cm) > 0.8
    |   petal width (cm) <= 1.75: versicolor (54 rows; 90.7% versicolor [77.9%, 95.1%])
    |   petal width (cm) > 1.75: virginica (46 rows; 97.8% virginica [87.4%, 99.24%])
    >>> as_tree(model).rules()[1]
    'if 0.8 < petal width (cm) <= 1.75 then versicolor'
    """

    __slots__ = ("_nodes",)
    _nodes: Nodes

    def __init__(self, nodes: Nodes) -> None:
        if not isinstance(nodes, Nodes):
            raise TypeError(
                "Tree has no public constructor. Use as_tree(model), "
                "Tree.from_nested(spec) or Tree.from_json(text)."
            )
        object.__setattr__(self, "_nodes", nodes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Tree is immutable.")

    def __getstate__(self) -> dict[str, Any]:
        return self._nodes.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        object.__setattr__(self, "_nodes", Nodes(**state))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self._nodes.same_as(other._nodes)

    def __hash__(self) -> int:
        return hash((self._nodes.parent.tobytes(), self._nodes.feature.tobytes()))

    def __str__(self) -> str:
        return outline(self._nodes)

    def __repr__(self) -> str:
        return (
            f"<Tree: {self.n_nodes} nodes, {self.n_leaves} leaves, depth {self.depth}>"
        )

    @property
    def n_nodes(self) -> int:
        """The number of splits and leaves."""
        return len(self._nodes)

    @property
    def n_leaves(self) -> int:
        """The number of leaves, empty ones included."""
        return len(self._nodes.leaves)

    @property
    def depth(self) -> int:
        """The number of splits on the longest path."""
        return int(self._nodes.depths.max())

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features. Unnamed ones are ``x0``, ``x1`` and so on."""
        return self._nodes.feature_names

    @property
    def classes(self) -> Array | None:
        """The class labels, or None for a regression tree."""
        return self._nodes.classes

    @property
    def leaf_names(self) -> dict[int, str]:
        """The names that :meth:`annotate` gave to leaves, by id."""
        return dict(self._nodes.annotations.names)

    @property
    def version(self) -> str | None:
        """The label that :meth:`annotate` gave to this version."""
        return self._nodes.annotations.version

    @property
    def note(self) -> str | None:
        """The note that :meth:`annotate` gave to this version."""
        return self._nodes.annotations.note

    @property
    def digest(self) -> str:
        """The SHA-256 of :meth:`to_json`, in hexadecimal digits."""
        return digest_of(self._nodes)

    @property
    def previous_digest(self) -> str | None:
        """The :attr:`digest` of the version that this one was updated from."""
        return self._nodes.annotations.previous

    def annotate(
        self,
        *,
        names: Mapping[int, str | None] | None = None,
        version: str | None = None,
        note: str | None = None,
    ) -> Tree:
        """Name leaves, and label this version. What is not given stays as it is.

        All of it is stored in the JSON. An update keeps the names of the leaves that
        stay, and makes a version without a label or a note.

        Parameters
        ----------
        names : dict, default=None
            Distinct names, by the ids of :meth:`apply`. None removes a leaf's name.
        version : str, default=None
            A label, such as ``"2025 Q1"``.
        note : str, default=None
            Any text, such as who approved the version.

        Returns
        -------
        annotated : Tree
            A copy.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from sklearn_treestab import as_tree
        >>> tree = as_tree(DecisionTreeClassifier().fit([[20], [60]], ["bad", "good"]))
        >>> tree.annotate(names={1: "Young"}, version="2025 Q1").rules(names=True)
        ['leaf 1 "Young": if x0 <= 40 then bad', 'leaf 2: if x0 > 40 then good']
        """
        nodes = self._nodes
        labels: dict[str, Any] = {"version": version, "note": note}
        for key, text in labels.items():
            if not isinstance(text, str | None):
                raise ParameterError.of(key, "text", text)
        labels = {key: text for key, text in labels.items() if text is not None}
        if names is not None:
            labels["names"] = _with_names(nodes, names)
        return Tree(replace(nodes, annotations=nodes.annotations._replace(**labels)))

    def apply(self, X: Any) -> Array:
        """Return the id of the leaf that each row reaches.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Rows in the user's own columns and units. The columns of a dataframe
            are found by name, and those of an array by position.

        Returns
        -------
        ids : ndarray of shape (n_rows,)
            The ids that the tree's model gives its leaves. A tree that was built
            by :meth:`from_nested` numbers all its nodes in preorder.
        """
        return self._nodes.ids[route(self._nodes, X)]

    def predict(self, X: Any) -> Array:
        """Return the label or the value of the leaf that each row reaches.

        A row that C4.5 sends down several branches gets the label of their mix.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Rows, as for :meth:`apply`.

        Returns
        -------
        predictions : ndarray of shape (n_rows,)
            One prediction per row.
        """
        return predict(self._nodes, X)

    def predict_proba(self, X: Any) -> Array:
        """Return the model's class probabilities in the leaf that each row reaches.

        Class weights and calibration move these away from the observed rates.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Rows, as for :meth:`apply`.

        Returns
        -------
        proba : ndarray of shape (n_rows, n_classes)
            One column for each of :attr:`classes`.
        """
        if self._nodes.classes is None:
            raise ValueError("A regression tree has no probabilities. Use predict.")
        if self._nodes.probabilities is None:
            raise ValueError(
                "This tree holds labels but no probabilities: it was stored in JSON "
                "format 1 or by release 0.1.0, or built from nested labels. Read it "
                "from its model again, and store it anew."
            )
        return predict_proba(self._nodes, X)

    def rules(
        self,
        X: Any = None,
        *,
        show_missing: bool | None = None,
        rounded: bool = False,
        rates: bool = False,
        names: bool = False,
    ) -> list[str]:
        """Write one rule per leaf, from left to right.

        The splits on a path are merged into one interval, or one set of
        categories, per feature. A threshold is exact: it has every digit that the
        model can resolve, which for scikit-learn and XGBoost is float32.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe}, default=None
            Rows, of which each rule then selects exactly its leaf's, in float64 too.
            Missing values and unseen categories are mentioned only if they have any.
        show_missing : bool, default=None
            Whether rules say where missing values go. By default they do for the
            features where ``X`` has any, or else where the model shows that it expects
            them. A scikit-learn tree that sends all of a feature's missing values to
            the larger child leaves no sign of having seen any.
        rounded : bool, default=False
            Write the shortest thresholds that divide the rows of ``X`` as the exact
            ones do. Other rows may differ, so such a rule is marked "(rounded)".
        rates : bool, default=False
            End each rule as ``print(tree)`` ends its leaf: with its training rows, and
            their observed rate or mean with its 95% interval.
        names : bool, default=False
            Begin each rule with its leaf's id, and its name from :meth:`annotate`.

        Returns
        -------
        rules : list of str
            Rules such as ``"if 2 < age <= 7 and color = red then yes"``.
        """
        check_flag(rounded, "rounded")
        check_flag(rates, "rates")
        check_flag(names, "names")
        nodes = self._nodes
        if rates and nodes.observed is None:
            raise ValueError(
                "rates=True needs observed counts, and this tree has none: its model "
                "was fitted with weights or on resampled rows, or was stored without "
                "them. Read it with its training rows, as in as_tree(model, X, y)."
            )
        if X is not None:
            walk(nodes, as_table(X))  # it refuses rows that no rule describes
            nodes = worded_for(nodes, X)
            if rounded:
                nodes = with_rounded(nodes, (X, route(self._nodes, X)))
        elif rounded:
            raise ValueError(
                "rounded=True needs the rows that the shorter thresholds must divide "
                "alike. Pass them: tree.rules(X, rounded=True)."
            )
        if show_missing is not None:
            shown = range(len(nodes.feature_names) if show_missing else 0)
            nodes = replace(nodes, features_with_missing=frozenset(shown))
        rules = rule_texts(nodes, nodes.leaves)
        if names:
            titles = (leaf_title(nodes, leaf) for leaf in nodes.leaves)
            rules = [f"{a}: {b}" for a, b in zip(titles, rules, strict=True)]
        if not rates:
            return rules
        notes = leaf_notes(nodes)
        return [f"{rule} ({note})" for rule, note in zip(rules, notes, strict=True)]

    def merge_leaves(self) -> Tree:
        """Replace each subtree whose leaves all predict the same with one leaf.

        Returns
        -------
        merged : Tree
            A tree whose ``predict`` is the same for every row that takes one path. A
            merged leaf has the pooled rows, rate and probabilities of those that it
            replaces.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from sklearn_treestab import as_tree
        >>> X, y = [[1], [1], [2], [2], [2], [3], [3]], [0, 0, 0, 0, 1, 1, 1]
        >>> tree = as_tree(DecisionTreeClassifier().fit(X, y))
        >>> tree.n_leaves, tree.merge_leaves().rules()
        (3, ['if x0 <= 2.5 then 0', 'if x0 > 2.5 then 1'])
        """
        nodes = self._nodes
        values = nodes.value[nodes.leaves]
        # A subtree's leaves are a stretch of all leaves.
        changes = np.append(0, np.cumsum(values[1:] != values[:-1]))
        first = np.searchsorted(nodes.leaves, np.arange(len(nodes)))
        last = np.searchsorted(nodes.leaves, nodes.ends) - 1
        is_uniform = changes[first] == changes[last]
        value = np.where(is_uniform, values[first], nodes.value)
        return Tree(replace(nodes, value=value).pruned(is_uniform))

    @classmethod
    def from_nested(
        cls,
        spec: Mapping[str, Any],
        *,
        feature_names: Sequence[str] | None = None,
        max_nodes: int = 200_000,
    ) -> Tree:
        """Build a tree from nested dicts.

        Parameters
        ----------
        spec : dict
            The root. A node is a numeric split ``{"feature": name, "threshold": x,
            "children": [at_most_x, above_x]}``, a categorical split ``{"feature":
            name, "branches": [[category, ...], ...], "children": [...]}``, or a
            leaf ``{"label": label, "weight": w}``. A regression leaf has ``"value"``
            in place of ``"label"``. Missing values and unlisted categories take the
            heaviest branch, unless ``"missing"`` or ``"unseen"`` names another.
        feature_names : list of str, default=None
            All columns of the data, in order. With them, the tree can read arrays
            as well as dataframes.
        max_nodes : int, default=200_000
            Refuse a tree with more nodes than this.

        Returns
        -------
        tree : Tree
            The tree.
        """
        return cls(read_nested(spec, feature_names, max_nodes))

    def to_nested(self) -> dict[str, Any]:
        """Write the tree as the nested dicts that :meth:`from_nested` reads.

        Returns
        -------
        spec : dict
            The root node.
        """
        return write_nested(self._nodes)

    @classmethod
    def from_json(cls, text: str | bytes, *, max_size: int = 50_000_000) -> Tree:
        """Load a tree that :meth:`to_json` wrote, in this release or an earlier one.

        Parameters
        ----------
        text : str or bytes
            The JSON document.
        max_size : int, default=50_000_000
            Refuse a document with more characters than this.

        Returns
        -------
        tree : Tree
            A tree equal to the one that was stored.
        """
        return cls(read_json(text, max_size))

    def to_json(self) -> str:
        """Write the tree as flat JSON with a format version.

        Returns
        -------
        text : str
            A document that every later release can load.
        """
        return write_json(self._nodes)

    def to_sql(
        self,
        *,
        dialect: str,
        output: str = "leaf",
        label: Any = None,
        columns: Mapping[str, str] | None = None,
    ) -> str:
        """Write the tree as one SQL expression. This needs the extra ``sql``.

        For every row the engine returns what this tree does, and NULL for a row that
        it refuses. Columns must have the types of the rows that :func:`as_tree` got.
        Give it rows if the tree reads dates, booleans or float32.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgres", "spark"}
            The engine.
        output : {"leaf", "prediction", "probability", "rate"}, default="leaf"
            What :meth:`apply`, :meth:`predict` or :meth:`predict_proba` gives, or the
            leaf's observed rate or mean, which is NULL if it had no rows.
        label : class label, default=None
            The class of a probability or a rate; by default the second of two.
        columns : dict, default=None
            The table's names for features, where they differ. Each is quoted whole.

        Returns
        -------
        sql : str
            An expression for ``SELECT``, ``WHERE`` or ``GROUP BY``.

        Examples
        --------
        >>> from sklearn_treestab import Tree
        >>> leaves = [{"label": "bad", "weight": 1}, {"label": "good", "weight": 3}]
        >>> spec = {"feature": "age", "threshold": 25, "children": leaves}
        >>> print(Tree.from_nested(spec).to_sql(dialect="spark", output="prediction"))
        CASE
          WHEN NULLIF(`age`, CAST('NaN' AS DOUBLE)) <= 25.0e0 THEN 'bad'
          ELSE 'good'
        END
        """
        from sklearn_treestab.tree._export._sql import write_sql  # it imports sqlglot

        return write_sql(self._nodes, dialect, output, label, columns)


def _with_names(nodes: Nodes, names: Any) -> dict[int, str]:
    """Return the names of a tree's leaves, once the user's ``names`` are among them."""
    if not hasattr(names, "items"):
        raise ParameterError.of("names", "a dict from leaves' ids to names", names)
    ids = nodes.ids[nodes.leaves].tolist()
    found: dict[int, Any] = dict(nodes.annotations.names)
    for leaf, name in names.items():
        if isinstance(leaf, bool) or leaf not in ids:
            raise ValueError(
                f"names has the key {leaf!r}, which is the id of no leaf. The ids are "
                f"those that apply returns, and begin with {ids[:10]}."
            )
        if not (name is None or (isinstance(name, str) and name.strip())):
            raise ParameterError.of(f"The name of leaf {leaf}", "text or None", name)
        found[int(leaf)] = name
    found = {leaf: str(found[leaf]) for leaf in ids if found.get(leaf) is not None}
    if repeated := [name for name, n in Counter(found.values()).items() if n > 1]:
        raise ValueError(
            f"names gives {repeated[0]!r} to several leaves. Give each its own name."
        )
    return found
