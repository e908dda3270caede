"""One HTML page on what a new version of a tree changes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer_names

from sklearn_treestab.display._boxes import EDITS, check_names, plain_boxes
from sklearn_treestab.display._report._html import (
    LISTED_ROWS,
    Report,
    aside,
    body_of,
    check_title,
    colour_key,
    escape,
    paragraph,
    rows_of,
    section,
    table,
    tree_list,
)
from sklearn_treestab.display._report._record import versions_record
from sklearn_treestab.inspection import ChangeTest
from sklearn_treestab.inspection._change._change_test import (
    ALPHA,
    segment_rates,
    yardstick_text,
)
from sklearn_treestab.inspection._change._versions import Versions
from sklearn_treestab.metrics import adjusted_region_score
from sklearn_treestab.metrics._structure._walk import (
    GROWN,
    KEPT,
    MOVED,
    PRUNED,
    REFRESHED,
    RELABELLED,
    REPLACED,
    REROUTED,
)
from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._export._rate_text import (
    rate_texts,
    rated_classes,
    share_text,
)
from sklearn_treestab.tree._export._rules import (
    format_prediction,
    path_conditions,
    split_text,
)
from sklearn_treestab.tree._export._wording import worded_for
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._read._wrappers import unwrap
from sklearn_treestab.utils._text import (
    in_order,
    number,
    percent,
    plural,
    pvalue_text,
    short_number,
)

#: The colours of a change: in the old tree, and in the new.
_FILLS = {REPLACED: ("removed", "added"), PRUNED: ("removed", "changed")}
_FILLS[GROWN] = "changed", "added"
_COUNTED = {
    MOVED: ("threshold", "moved"),
    REROUTED: ("split", "changed in routing"),
    REPLACED: ("subtree", "replaced"),
    PRUNED: ("subtree", "pruned"),
    GROWN: ("subtree", "grown"),
    RELABELLED: ("label", "changed"),
}


class ChangeReport(Report):
    """The page that :func:`change_report` makes. A notebook shows it as it is.

    The constructor is not public.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import change_report
    >>> tree = DecisionTreeClassifier().fit([[0], [2]], ["no", "yes"])
    >>> change_report(tree, tree, title="Version 2")
    <ChangeReport 'Version 2': use save(path) to write it>
    """


def change_report(
    before: Any,
    after: Any,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    test: ChangeTest | None = None,
    scoring: str | Sequence[str] | Mapping[str, Any] | None = None,
    names: Sequence[str] = ("before", "after"),
    title: str = "Change report",
) -> ChangeReport:
    """Make one self-contained page for whoever signs off a new version of a tree.

    It says which rules changed and what each change gains, shows both trees with their
    rates, counts the rows that move between rules, and compares performance. It needs
    neither matplotlib nor a network, and holds no rows.

    Parameters
    ----------
    before, after : estimator or Tree
        The old version and the new: fitted trees of one task, also behind pipelines,
        or from :meth:`Tree.from_json`.
    X : {array-like, sparse matrix, dataframe}, default=None
        Rows to try both on; best, rows that neither was fitted on. Without them the
        page shows the trees and their changes alone.
    y : array-like of shape (n_rows,), default=None
        The target of ``X``, for observed rates, gains and performance.
    sample_weight : array-like of shape (n_rows,), default=None
        The weights of ``X``.
    test : ChangeTest, default=None
        The result of :func:`change_test`, to say whether the data itself changed.
    scoring : str, list of str or dict, default=None
        Names of scikit-learn's scorers, or a dict of those or of ``make_scorer``'s
        results. By default ``roc_auc`` (for two classes) and ``accuracy``, or ``r2``.
        The Brier score or the mean squared error is always shown.
    names : (str, str), default=("before", "after")
        What the page calls the two versions.
    title : str, default="Change report"
        The heading of the page.

    Returns
    -------
    report : ChangeReport
        Use ``save(path)``, or show it in a notebook.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.display import change_report
    >>> X, y = [[0], [2], [4], [8]], ["low", "low", "high", "high"]
    >>> before = DecisionTreeClassifier().fit(X, ["low", "high", "high", "high"])
    >>> after = DecisionTreeClassifier().fit(X, y)
    >>> "1 threshold moved" in change_report(before, after, X, y).to_html()
    True
    """
    check_title(title)
    names = check_names(names)
    if test is not None and not isinstance(test, ChangeTest):
        raise TypeError(
            f"test must be the result of change_test; got {type(test).__name__}."
        )
    versions = Versions(before, after, X, y, sample_weight)
    page = _Page(versions, X, names, _scorers(scoring, versions))
    verdict = [page.headline(), page.rows_sentence(), *page.performance_sentences()]
    if test is None:
        verdict.append(
            "Whether the data itself changed was not tested. For that, pass the result "
            "of change_test as test."
        )
    else:
        verdict.insert(1, test.verdict)
    parts = [
        page.change_section(),
        _update_section(before, after),
        page.tree_section(),
        page.move_section(),
        page.performance_section(),
        "" if test is None else _test_section(test),
        versions_record((before, after), versions, names, y),
    ]
    return ChangeReport(title, body_of(title, verdict, parts))


def _scorers(scoring: Any, versions: Versions) -> Mapping[str, Any]:
    if versions.target is None:
        if scoring is not None:
            raise ValueError("scoring needs X and y. Pass them too.")
        return {}
    if scoring is None:
        scoring = ["r2"] if np.ptp(versions.target) else []
        if versions.classes is not None:
            two = len(versions.classes) == len(np.unique(versions.target)) == 2
            scoring = ["roc_auc", "accuracy"] if two else ["accuracy"]
    if not isinstance(scoring, Mapping):
        several = isinstance(scoring, (list, tuple, set))
        listed = scoring if several else [scoring]
        scoring = {one if isinstance(one, str) else repr(one): one for one in listed}
    for scorer in scoring.values():
        if not callable(scorer) and scorer not in get_scorer_names():
            raise ValueError(
                f"scoring has {scorer!r}, which is no scorer. Use names from "
                "sklearn.metrics.get_scorer_names(), or make_scorer."
            )
    return scoring


class _Page:
    """The parts of the page that come from the two trees and the rows."""

    def __init__(
        self,
        versions: Versions,
        X: Any,
        names: Sequence[str],
        scorers: Mapping[str, Any],
    ) -> None:
        self.versions, self.names = versions, names
        self.sides = versions.before, versions.after
        self.n_rows, self.has_y = len(versions.weights), versions.target is not None
        self.changes = versions.changes()
        self.scores = {
            name: [versions.score(side, scorer) for side in self.sides]
            for name, scorer in scorers.items()
        }
        #: The trees as they are shown: with the rates of the rows given, if any.
        self.trees = []
        for side, key in zip(self.sides, ("old", "new"), strict=True):
            nodes = versions.observed(side) if self.has_y else side.nodes
            nodes = nodes if X is None else worded_for(nodes, X)
            rerouted = nodes.feature[
                self.changes[key][self.changes["kind"] == REROUTED]
            ]
            with_missing = nodes.features_with_missing | set(rerouted.tolist())
            self.trees.append(replace(nodes, features_with_missing=with_missing))

    def headline(self) -> str:
        old, changes = self.trees[0], self.changes
        if not len(changes["kind"]):
            if self.versions.has_outputs:
                return "Nothing changed: the two versions have the same rules."
            return "The two versions have the same rules and labels."
        counts = Counter(changes["kind"][changes["notable"]].tolist())
        done = [
            f"{plural(counts[kind], noun)} {verb}"
            for kind, (noun, verb) in _COUNTED.items()
            if counts[kind]
        ]
        if counts[REFRESHED]:
            what = "value" if old.classes is None else "rate"
            done.append(
                f"{plural(counts[REFRESHED], what)} moved by {self.tolerance()}"
            )
        kept = sum(
            pair.kind == KEPT and old.feature[pair.old] != LEAF
            for pair in self.versions.pairs
        )
        return (
            f"The new version keeps {kept:,} of {plural(len(old.splits), 'split')}: "
            f"{', '.join(done) or 'only its leaves moved, and by little'}."
        )

    def tolerance(self) -> str:
        size = self.versions.tolerance
        if self.versions.classes is None:
            return f"more than {short_number(size)}"
        return f"more than {100 * size:.0f} points"

    def rows_sentence(self) -> str:
        if not self.n_rows:
            return ""
        versions, (old, new) = self.versions, self.sides
        shares = {"change rule": versions.changes_rule}
        if versions.classes is not None:
            shares["get another label"] = old.predictions != new.predictions
        if versions.has_outputs:
            what = "value" if versions.classes is None else "probability"
            shares[f"move in {what} by {self.tolerance()}"] = versions.shifted
        *first, last = (
            f"{percent(np.average(rows, weights=versions.weights))} {text}"
            for text, rows in shares.items()
        )
        return (
            f"Of the {plural(self.n_rows, 'row')} given, {', '.join(first)} and {last}."
        )

    def performance_sentences(self) -> list[str]:
        if not self.has_y:
            return []
        versions = self.versions
        _, low, high = versions.gain()
        how = "The difference is within noise"
        if low > 0 or high < 0:
            how = f"The new version does {'better' if low > 0 else 'worse'} on them"
        elif low == high:
            how = "Both versions do the same on them"
        old, new = (short_number(loss) for loss in versions.mean_losses())
        scores = [
            f"{name} goes from {number(first)} to {number(second)}"
            for name, (first, second) in self.scores.items()
            if not math.isnan(first + second)
        ]
        scores.append(f"the {versions.loss_name} from {old} to {new}")
        sentences = [f"{how}: {', '.join(scores)}."]
        for name, side in zip(self.names, self.sides, strict=True):
            if versions.was_fitted_on_rows(side):
                sentences[0] += (
                    f" These seem to be the rows that “{name}” was fitted on, which "
                    "flatters it."
                )
        return sentences

    def output(self, nodes: Nodes, leaf: int) -> str:
        """Write a leaf's own probability; nothing if it has none."""
        if nodes.classes is None or nodes.probabilities is None:
            return ""
        shown = nodes.value[leaf]
        if len(nodes.classes) == 2:  # both trees must speak of the same class
            source = self.trees[self.trees[0].probabilities is None]
            (shown,) = rated_classes(source, np.array([0]))
        share = share_text(nodes.probabilities[leaf, shown])
        return f"P({nodes.classes[shown]}) = {share}"

    def prediction(self, nodes: Nodes, leaf: int) -> str:
        output = self.output(nodes, leaf)
        return f"<b>{escape(format_prediction(nodes, leaf))}</b>{aside(output)}"

    def node(self, nodes: Nodes, node: int, kind: str) -> str:
        if nodes.feature[node] == LEAF:
            return self.prediction(nodes, node)
        text = f"<b>{escape(split_text(nodes, node))}</b>"
        below = int(np.sum(nodes.feature[node + 1 : nodes.ends[node]] != LEAF))
        if below and kind in _FILLS:
            text += aside(f"and {plural(below, 'split')} below")
        return text

    def change_section(self) -> str:
        changes = list(rows_of(self.changes))
        if not changes:
            return ""
        places = path_conditions(self.trees[0], [change["old"] for change in changes])
        rows, loss = [], self.versions.mean_losses()[0] if self.has_y else math.nan
        reaching = self.versions.rows_at(self.versions.before)
        for count, (change, where) in enumerate(zip(changes, places, strict=True), 1):
            kind, there = change["kind"], round(reaching[change["old"]])
            reached = escape(f"{change['n_rows']:,} ({percent(change['share'])})")
            if there != change["n_rows"]:
                reached += "<br>" + aside(f"the rule holds {there:,}")
            rows.append(
                [
                    f"<b>{count}. {kind}</b><br>{aside(_place(where))}",
                    self.node(self.trees[0], change["old"], kind),
                    self.node(self.trees[1], change["new"], kind),
                    reached if self.n_rows else "",
                    _gain(
                        change["gain"], change["gain_low"], change["gain_high"], loss
                    ),
                ]
            )
        advice = "Changes to the splits come first, from the root down."
        if self.n_rows:
            advice += (
                " Each is placed by its rule in the old version. A row counts once, "
                "at the first change that affects it."
            )
        if self.has_y:
            advice += (
                f" The gain is the fall in the {self.versions.loss_name} of all rows, "
                "as a share of the old one, with its 95% interval. The gains add up to "
                "the whole difference."
            )
        headings = ["Change", *self.names, "Rows", "Gain"]
        body = table(headings, rows, total=len(self.changes["kind"]))
        return section("The changes", advice, body)

    def tree_section(self) -> str:
        columns = "".join(
            f"<div><h3>{escape(name)}</h3>{self.tree(side)}</div>"
            for side, name in enumerate(self.names)
        )
        advice = "A leaf shows what its version predicts, and then "
        if self.has_y:
            advice += "what the rows given show there, with a 95% interval."
            if any(map(self.versions.was_fitted_on_rows, self.sides)):
                advice += (
                    " A version that was fitted on these rows chose its leaves on "
                    "them, so its intervals are wider."
                )
        else:
            advice += "what its own training rows showed, if the tree records that."
        if not self.versions.has_outputs:
            advice += (
                " A tree from JSON format 1 holds labels alone, so probabilities are "
                "not compared."
            )
        body = f'{colour_key("", EDITS)}<div class="sides">{columns}</div>'
        return section("The two trees", advice, body)

    def tree(self, side: int) -> str:
        versions, version, nodes = self.versions, self.sides[side], self.trees[side]
        boxes = plain_boxes(nodes)
        fresh = self.has_y and not versions.was_fitted_on_rows(version)
        rates = rate_texts(nodes, nodes.leaves, fresh=fresh)
        for leaf, rate in zip(nodes.leaves, rates, strict=True):
            rows = (
                "" if nodes.n_rows is None else plural(round(nodes.n_rows[leaf]), "row")
            )
            details = self.output(nodes, leaf), rows, rate
            boxes[leaf].details = tuple(filter(None, details))
        for count, change in enumerate(rows_of(self.changes, None), 1):
            if change["notable"]:
                top, kind = change["new" if side else "old"], change["kind"]
                fill = EDITS[_FILLS.get(kind, ("changed", "changed"))[side]]
                for box in boxes[top : nodes.ends[top] if kind in _FILLS else top + 1]:
                    box.fill, box.edited = fill, True
                boxes[top].details += (f"change {count}: {kind}",)
        return tree_list(boxes)

    def move_section(self) -> str:
        if not self.n_rows or not len((moves := self.versions.moves())["old"]):
            return ""
        cells = [
            [
                f"{escape(_place(rule))}: {self.prediction(nodes, leaf)}"
                for leaf, rule in zip(
                    leaves, path_conditions(nodes, leaves), strict=True
                )
            ]
            for nodes, key in zip(self.trees, ("old", "new"), strict=True)
            for leaves in [moves[key][:LISTED_ROWS].tolist()]
        ]
        rows = [
            [escape(f"{move['n_rows']:,} ({percent(move['share'])})"), old, new]
            for move, old, new in zip(rows_of(moves), *cells, strict=True)
        ]
        regions = (side.leaves for side in self.sides)
        score = adjusted_region_score(*regions, sample_weight=self.versions.weights)
        return section(
            "The rows that move",
            "From their old rule to their new one, the largest group first. The two "
            f"versions have an adjusted_region of {score:.2f} on these rows, where 0 "
            "is chance and 1 is the same groups.",
            table(["Rows", *self.names], rows, total=len(moves["old"])),
        )

    def performance_section(self) -> str:
        if not self.has_y:
            return ""
        versions = self.versions
        rows = [
            [escape(name), number(old), number(new), number(new - old)]
            for name, (old, new) in self.scores.items()
        ]
        old, new = versions.mean_losses()
        mean, low, high = versions.gain()
        name = f"{versions.loss_name} (lower is better)"
        rows.append(
            [name, short_number(old), short_number(new), _gain(mean, low, high, old)]
        )
        return section(
            "The performance",
            "On the rows given. Rows that a version was fitted on flatter it, and the "
            "95% intervals take the rows to be independent.",
            table(["Score", *self.names, "Gain"], rows),
        )


def _place(conditions: str) -> str:
    return "all rows" if conditions == "always" else conditions


def _gain(mean: float, low: float, high: float, old_loss: float) -> str:
    """Write a gain as a share of the old loss, in bold if its interval leaves out 0."""
    if math.isnan(mean):
        return ""
    if low == high == 0:
        return "0"
    text, *ends = (
        f"{round(one / old_loss, 4) + 0.0:+.2%}" if old_loss else f"{one:+.2g}"
        for one in (mean, low, high)
    )
    text = f"<b>{text}</b>" if low > 0 or high < 0 else text
    interval = "" if math.isnan(low) else aside(f"[{', '.join(ends)}]")
    return f'<span class="short">{text}{interval}</span>'


def _update_section(before: Any, after: Any) -> str:
    """Give an anchored tree's own reasons, if ``before`` is what it started from."""
    core = unwrap(after).core
    if getattr(core, "previous_", None) != as_tree(before):
        return ""
    done = in_order(core.changes_, core.changes_["action"] != "kept")
    rows = [
        [
            f"<b>{escape(row['action'])}</b><br>{aside(_place(row['rule']))}",
            *(escape(row[key]) for key in ("before", "after", "reason")),
            f"{row['n_rows']:,}",
            *(short_number(row[key]) for key in ("loss_saved", "price")),
        ]
        for row in rows_of(done)
    ]
    if not rows:
        return ""
    headings = ["Action", "Before", "After", "Reason", "Rows", "Loss saved", "Price"]
    return section(
        "The update",
        "Why the anchored update changed what it did, by its own training rows.",
        table(headings, rows, total=len(done["action"]), source="changes_"),
    )


def _test_section(test: ChangeTest) -> str:
    rows = []
    for place, row in enumerate(rows_of(test.segments)):
        rates = " → ".join(segment_rates(test.segments, place))
        pvalue = escape(pvalue_text(row["pvalue"]))
        rows.append(
            [
                escape(_place(row["rule"])),
                escape(f"{percent(row['share_old'])} → {percent(row['share_new'])}"),
                number(row["psi"]),
                escape(f"{row['label']} {rates}" if "label" in row else rates),
                f"<b>{pvalue}</b>" if row["pvalue"] <= ALPHA else pvalue,
            ]
        )
    what = "Rate" if "label" in test.segments else "Mean"
    headings = ["Segment", "Share of rows", "PSI", what, "p-value"]
    sizes = (f"{test.segments[key].sum():,}" for key in ("n_old", "n_new"))
    return section(
        "The data",
        "The {} old rows against the {} new ones, in the leaves of a third tree that "
        "was fitted on both. PSI is a segment's part of the population stability "
        "index. The p-values allow for the number of segments.".format(*sizes),
        table(headings, rows, total=len(test.segments["rule"]), source="segments")
        + paragraph(yardstick_text(test), "soft"),
    )
