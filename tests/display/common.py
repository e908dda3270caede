"""Names and labels that must stay text, a portfolio of loans, and a page's text."""

import html
import re

import numpy as np
import pandas as pd

NAMES = ["<script>alert(1)</script>", "größe \"&amp;'", "a$b$c" + "W" * 150]
LABELS = ["$\\oops{$", "<img src=x.png>"]


def loans(seed, n_rows=1500, worst=0.25):
    """About 9% go bad, so that every leaf of a small tree is labelled good."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": rng.integers(10, 100, n_rows),
            "debt": rng.integers(0, 100, n_rows),
            "age": rng.integers(18, 80, n_rows),
        }
    )
    rate = np.where(X.income > 45, 0.04, np.where(X.debt > 50, worst, 0.07))
    return X, pd.Series(np.where(rng.random(n_rows) < rate, "bad", "good"), name="loan")


def text_of(report):
    page = report.to_html()
    assert not re.search(r"(?<!missing=)\bnan\b", page)
    body = re.sub("<br>|</(t[dh]|d[td]|p|h[12])>", " ", page[page.index("<body>") :])
    return re.sub(" +", " ", html.unescape(re.sub("<[^>]*>", "", body)))
