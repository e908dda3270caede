"""An edit script in the manner of a code diff."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

import numpy as np

from sklearn_treestab.inspection._diff._script import (
    NO_EDIT,
    RESTATED,
    ROUNDING,
    UNMAPPED,
    Edit,
    Script,
    Side,
    kind_in_words,
)
from sklearn_treestab.tree._export._rate_text import class_text, share_text
from sklearn_treestab.tree._export._rules import indent
from sklearn_treestab.tree._nodes import LEAF
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import format_number, plural

_CONTEXT = 2
_MAX_NOTE_COLUMN = 60
_MAX_RULES = 5


class _Line(NamedTuple):
    mark: str
    side: Side
    node: int
    note: str = ""

    def text(self) -> str:
        nodes, node = self.side.nodes, self.node
        answer = f"{self.side.answer[node]}: " if node else ""
        text = self.side.text[node]
        text = f"predict {text}" if nodes.feature[node] == LEAF else f"{text}?"
        return f"{self.mark} {indent(nodes.depths[node])}{answer}{text}"


def write_script(
    script: Script, rates: dict[str, Array], tolerance: float, n_slight: int
) -> str:
    """Write a header, the largest moves of rates, and the nodes near any change.

    ``n_slight`` more rates moved, by no more than the tolerance.
    """
    kinds = [edit.kind for edit in script.edits if edit.kind != RESTATED]
    summary = f"edit distance {script.distance:.4g} in {plural(len(kinds), 'edit')}"
    if ROUNDING in kinds:
        summary += f", {kinds.count(ROUNDING)} of them only rounding and not shown"
    if small := sum(script.is_within(edit, tolerance) for edit in script.edits):
        summary += f", {small} of them within the tolerance and not shown"
    if "rate_of" in rates and len(rates["change"]):
        summary += (
            f"; {plural(len(rates['change']), 'rate')} moved under the same label"
        )
    if "rate_of" in rates and n_slight:
        summary += f"; {plural(n_slight, 'rate')} moved within the tolerance"
    header = [
        f"{mark}: {plural(int(side.counts.sum()), 'node')}"
        for mark, side in (("--- a", script.a), ("+++ b", script.b))
    ]
    header += [f"@@ {summary} @@", *_unknown_rates(script), *_largest_changes(rates)]
    lines = _lines(script, rates, tolerance)
    texts = [line.text() for line in lines]
    widths = [len(text) for text, line in zip(texts, lines, strict=True) if line.note]
    width = min(max(widths, default=0), _MAX_NOTE_COLUMN)
    body = []
    shown = _near_changes(script, lines)
    for is_shown, run in groupby(range(len(lines)), shown.__contains__):
        places = list(run)
        if not is_shown and len(places) > _CONTEXT:
            body.append(f"  ... {len(places):,} unchanged nodes")
            continue
        for place in places:
            note = lines[place].note
            body.append(f"{texts[place]:{width}}  # {note}" if note else texts[place])
    return "\n".join(header + body)


def _unknown_rates(script: Script) -> list[str]:
    """Say so if only one tree has rates, since no edits would read as no change."""
    bare = [
        name
        for name, nodes in (("a", script.a.nodes), ("b", script.b.nodes))
        if nodes.classes is not None
        and nodes.probabilities is None
        and nodes.observed is None
    ]
    if len(bare) != 1:
        return []
    return [
        f"Rates are not compared: {bare[0]} holds only labels, as in JSON format 1.",
        f"Give it its training rows with as_tree({bare[0]}, X, y).",
    ]


def move_text(rates: dict[str, Array], place: int) -> str:
    """Write one row of the table of rates as from what to what."""
    numbers = rates["rate_a"][place], rates["rate_b"][place]
    if "rate_of" not in rates:
        texts = list(map(format_number, numbers))
        return " -> ".join(texts if texts[0] != texts[1] else map(str, numbers))
    texts = list(map(share_text, numbers))
    if texts[0] == texts[1]:
        texts = [f"{100 * number:.4g}%" for number in numbers]
    what = "rate" if rates["basis"][place] == "observed" else "probability"
    label = class_text(rates["rate_of"][place])
    return f"{what} of {label} {' -> '.join(texts)}"


def _largest_changes(rates: dict[str, Array]) -> list[str]:
    if not (count := len(rates["change"])):
        return []
    lines = ["Largest changes:"]
    for place in range(min(count, _MAX_RULES)):
        size = rates["n_rows"][place]
        rows = "" if np.isnan(size) else f" for {plural(round(size), 'row')}"
        lines.append(f"  {move_text(rates, place)}{rows}")
        old, new = rates["rule_a"][place], rates["rule_b"][place]
        lines += [f"    {old}"] if old == new else [f"  - {old}", f"  + {new}"]
    if count > _MAX_RULES:
        lines.append(f"  and {count - _MAX_RULES:,} more; see rate_changes")
    return [*lines, ""]


def _lines(script: Script, rates: dict[str, Array], tolerance: float) -> list[_Line]:
    a, b, lines = script.a, script.b, []
    pairs = a.nodes.positions(rates["node_a"]), b.nodes.positions(rates["node_b"])
    moves = {pair: place for place, pair in enumerate(zip(*pairs, strict=True))}
    for old, new in script.lines:
        position = b.edit[new] if old == UNMAPPED else a.edit[old]
        edit = None if position == NO_EDIT else script.edits[position]
        is_slight = edit is not None and script.is_within(edit, tolerance)
        if edit is None or edit.kind in (RESTATED, ROUNDING) or is_slight:
            mark, notes = " ", []
            if script.hangs_elsewhere(old, new):
                mark, notes = "~", ["kept, moved"]
            if "rate_of" in rates and (old, new) in moves:
                mark, notes = (
                    mark.strip() or "!",
                    [*notes, move_text(rates, moves[old, new])],
                )
            lines.append(_Line(mark, b, new, "; ".join(notes)))
        elif new == UNMAPPED:
            lines.append(_Line("-", a, old, _note(edit) * (old == edit.old[0])))
        elif old == UNMAPPED:
            lines.append(_Line("+", b, new, _note(edit) * (new == edit.new[0])))
        else:
            note = _note(edit)
            if a.text[old] == b.text[new] and a.describe(old) != b.describe(new):
                note += f", was {a.describe(old)}"
            lines += [_Line("-", a, old), _Line("+", b, new, note)]
    return lines


def _note(edit: Edit) -> str:
    return f"{kind_in_words(edit.kind)} ({edit.cost:.3g})"


def _near_changes(script: Script, lines: list[_Line]) -> set[int]:
    """Choose the changed lines, their neighbours, and the splits that lead to them."""
    changed = [place for place, line in enumerate(lines) if line.mark != " "]
    places = {(line.side, line.node): place for place, line in enumerate(lines)}
    for old, new in script.lines:
        if UNMAPPED not in (old, new):
            places.setdefault((script.a, old), places[script.b, new])
    shown = {place + k for place in changed for k in range(-_CONTEXT, _CONTEXT + 1)}
    visited = set()
    for place in changed:
        side, node = lines[place].side, lines[place].node
        while node >= 0 and (side, node) not in visited:
            visited.add((side, node))
            shown.add(places[side, node])
            node = int(side.nodes.parent[node])
    return shown


def write_rows(
    n_rows: int, changes: dict[str, Array], with_rules: bool, tolerance: float
) -> str:
    """Say how many rows change prediction, and between which rules most do."""
    sizes = changes["n_rows"].tolist()
    share = 100 * sum(sizes) / n_rows
    beyond = f" by more than {tolerance:g}" if tolerance else ""
    lines = [
        f"Predictions change{beyond} for {sum(sizes):,} of {plural(n_rows, 'row')}"
    ]
    lines[0] += f" ({share:.3g}%)" * bool(sizes)
    if not (sizes and with_rules):
        return f"{lines[0]}."
    lines[0] += ":"
    for place, size in enumerate(sizes[:_MAX_RULES]):
        lines += [
            f"  {plural(size, 'row')}",
            f"  - {changes['rule_a'][place]}",
            f"  + {changes['rule_b'][place]}",
        ]
    if rest := sizes[_MAX_RULES:]:
        pairs = plural(len(rest), "other pair")
        lines.append(f"  {plural(sum(rest), 'row')} in {pairs}; see rule_changes")
    return "\n".join(lines)
