"""A reader of printed rules, which shares no code with what prints them."""

import datetime
import json
import operator
import re

import numpy as np
import pandas as pd

NUMBER = r"-?(?:inf|\d+(?:\.\d+)?(?:e[-+]\d+)?)"
STRING = r'"(?:[^"\\]|\\.)*"'
TIME = r"\d{4}-\d\d-\d\d(?: [\d:.+]+)?(?![^ )])"
COMPARE = {"<=": operator.le, "<": operator.lt, ">": operator.gt, ">=": operator.ge}
_LAST_TABLE = []


class Table:
    """The columns of a pandas frame, in a form that is quick to read."""

    def __init__(self, X):
        self.frame = X
        self.values = {name: X[name].tolist() for name in X}
        self.known = {name: X[name].notna().to_numpy() for name in X}


def selects(text, X, precision=np.float64):
    """Mark the rows of a pandas frame, which must not change, that meet conditions."""
    if text == "always":
        return np.ones(len(X), dtype=bool)
    if not _LAST_TABLE or _LAST_TABLE[0].frame is not X:
        _LAST_TABLE[:] = [Table(X)]
    reader = _Reader(text.removesuffix(" (rounded)"), _LAST_TABLE[0], precision)
    marks = reader.conjunction()
    assert not reader.rest, f"{reader.rest!r} is left of {text!r}"
    return marks


def conditions_of(rule):
    """Take "if" and the prediction off a rule."""
    if rule.startswith("always "):
        return "always"
    return rule.removeprefix("if ").rsplit(" then ", 1)[0]


def leaves_of_outline(text, X):
    """Mark the rows of each leaf of ``print(tree)``."""
    path, leaves = [], []
    for line in text.split("\nNote: ")[0].split("\n"):
        bars, body = re.fullmatch(r"((?:\|   )*)(.*)", line).groups()
        leaf = re.fullmatch(r"(.*): [^:]* \((?:weight |[\d.]+ rows?)[^:]*\)", body)
        path[len(bars) // 4 :] = [selects(leaf[1] if leaf else body, X)]
        if leaf:
            leaves.append(np.all(path, axis=0))
    return leaves


class _Reader:
    def __init__(self, text, table, precision):
        self.rest, self.table, self.precision = text, table, precision

    def take(self, pattern):
        if match := re.match(pattern, self.rest, re.S):
            self.rest = self.rest[match.end() :]
        return match

    def conjunction(self):
        marks = self.term()
        while self.take(" and "):
            marks = marks & self.term()
        return marks

    def term(self):
        if not self.take(r"\("):
            return self.condition()
        marks = self.conjunction()
        while self.take(" or "):
            marks = marks | self.term()
        assert self.take(r"\)"), self.rest
        return marks

    def column(self):
        if match := self.take("`([^`]*)`"):
            return json.loads(f'"{match[1]}"')
        names = [name for name in self.table.values if self.rest.startswith(f"{name} ")]
        name = max(names, key=len)
        self.rest = self.rest[len(name) :]
        return name

    def numbers(self, values):
        with np.errstate(over="ignore"):
            return np.asarray(values, dtype=np.float64).astype(self.precision)

    def condition(self):
        low = self.take(f"({TIME}|{NUMBER}) (<=?) ")
        name = self.column()
        column, known = self.table.values[name], self.table.known[name]
        states = {"is missing": ~known, "is not missing": known}
        states |= {
            "has any value": known | True,
            "has no possible value": known & False,
        }
        if match := self.take(f" ({'|'.join(states)})"):
            return states[match[1]]
        if match := self.take(f" (<=|>) ({TIME})"):
            times = self.table.frame[name]
            marks = COMPARE[match[1]](times, pd.Timestamp(match[2]))
            return (marks & (times > pd.Timestamp(low[1])) if low else marks).to_numpy()
        if match := self.take(f" (<=?|>=?) ({NUMBER})"):
            values = self.numbers(column)
            marks = COMPARE[match[1]](values, self.numbers(match[2]))
            if low:
                marks &= COMPARE[low[2]](self.numbers(low[1]), values)
            if only := self.take(rf" \(only ({NUMBER}) in these rows\)"):
                assert np.allclose(values[marks], float(only[1])), only[0]
            return marks
        relation = self.take(r" (=|!=|in|not in) ")[1]
        if relation.endswith("="):
            marks = self.category(column, r"(?:\([^()]*\)|(?! and | or )[^()])+")
        else:
            marks = np.zeros(len(column), dtype=bool)
            while self.take(r"\{|, "):
                marks |= self.category(column, r"[^,}]+")
            assert self.take(r"\}")
        return known & (marks if relation in ("=", "in") else ~marks)

    def category(self, column, bare):
        if match := self.take(STRING):
            text = json.loads(match[0])
            return np.array([isinstance(v, str) and v == text for v in column])
        text = self.take(bare)[0]
        spelled = {v for v in set(column) if not pd.isna(v) and self.spells(text, v)}
        found = np.array([value in spelled for value in column])
        # Where 1 and "1" both occur, the bare one is the number.
        is_text = np.array([isinstance(value, str) for value in column])
        return found & ~is_text if (found & ~is_text).any() else found

    def spells(self, text, value):
        if isinstance(value, datetime.date):
            return pd.Timestamp(text) == pd.Timestamp(value)
        if isinstance(value, (int, float)) and re.fullmatch(NUMBER, text):
            # A marker is written in the precision of its column.
            return float(text) == value or float(np.float32(text)) == value
        return text == str(value)
