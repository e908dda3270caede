"""Load the reference data that ``TREESTAB_DATA`` points to."""

import csv
import json
import os
from pathlib import Path

import arff
import pandas as pd

DATA = Path(
    os.environ.get("TREESTAB_DATA", Path(__file__).parents[2] / "shared" / "data")
)
ABSENT = "the reference data is absent: set TREESTAB_DATA to its folder"


def available():
    return (DATA / "uci" / "index.csv").is_file()


def read_table(path):
    """Read a CSV file under the data folder into rows keyed by their name."""
    with open(DATA / path, newline="", encoding="utf-8") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def reference(learner, name):
    """Read a stored tree from Weka or R."""
    return json.loads((DATA / "reference" / learner / f"{name}.json").read_text())


def load(name):
    """Return a set as (X, y); nominal columns keep their declared categories."""
    entry = read_table("uci/index.csv")[name]
    text = (DATA / "uci" / f"{name}.arff").read_text(encoding="utf-8")
    # liac-arff rejects the range that zoo gives with one attribute's type.
    content = arff.loads(text.replace("INTEGER [0,9]", "INTEGER"))
    columns = {}
    for position, (column, kind) in enumerate(content["attributes"]):
        values = [row[position] for row in content["data"]]
        nominal = isinstance(kind, list)
        dtype = pd.CategoricalDtype(kind) if nominal else float
        columns[column] = pd.Series(values, dtype=dtype, name=column)
    y = columns.pop(entry["target"])
    columns.pop(entry["drop"], None)
    return pd.DataFrame(columns), y
