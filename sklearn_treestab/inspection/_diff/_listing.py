"""An edit script in the manner of a code diff."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from sklearn_treestab.inspection._diff._script import (
    NO_EDIT,
    RESTATED,
    ROUNDING,
    UNMAPPED,
    Edit,
    Script,
    Side,
)
from sklearn_treestab.tree._export import indent
from sklearn_treestab.tree._nodes import LEAF
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import plural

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


def write_script(script: Script) -> str:
    """Write a header, and one line per node except far from any change."""
    kinds = [edit.kind for edit in script.edits if edit.kind != RESTATED]
    summary = f"edit distance {script.distance:.4g} in {plural(len(kinds), 'edit')}"
    if ROUNDING in kinds:
        summary += f", {kinds.count(ROUNDING)} of them only rounding and not shown"
    header = [
        f"{mark}: {plural(int(side.counts.sum()), 'node')}"
        for mark, side in (("--- a", script.a), ("+++ b", script.b))
    ]
    header.append(f"@@ {summary} @@")
    lines = _lines(script)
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


def _lines(script: Script) -> list[_Line]:
    a, b, lines = script.a, script.b, []
    for old, new in script.lines:
        position = b.edit[new] if old == UNMAPPED else a.edit[old]
        edit = None if position == NO_EDIT else script.edits[position]
        if edit is None or edit.kind in (RESTATED, ROUNDING):
            moved = _has_moved(a, b, old, new)
            lines.append(_Line("~" if moved else " ", b, new, "kept, moved" * moved))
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
    return f"{edit.kind} ({edit.cost:.3g})"


def _has_moved(a: Side, b: Side, old: int, new: int) -> bool:
    """Say whether a node hangs from another split, or from another of its branches."""
    if old == 0 or new == 0:
        return old != new
    same_parent = a.partner[a.nodes.parent[old]] == b.nodes.parent[new]
    return not same_parent or a.answer[old] != b.answer[new]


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


def write_rows(n_rows: int, changes: dict[str, Array]) -> str:
    """Say how many rows change prediction, and between which rules most do."""
    sizes = changes["n_rows"].tolist()
    share = 100 * sum(sizes) / n_rows
    lines = [f"Predictions change for {sum(sizes):,} of {plural(n_rows, 'row')}"]
    lines[0] += f" ({share:.3g}%):" if sizes else "."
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
