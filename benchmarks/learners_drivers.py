"""Run Weka's J48 and R's ``party::ctree`` on dataframes, as separate programs."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
WEKA_JAR = os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar")
COMMANDS = {
    "weka": ["java", "-cp", WEKA_JAR, str(HERE / "learners_j48.java")],
    "r": ["Rscript", str(HERE / "learners_ctree.R")],
}


class Job(NamedTuple):
    """One fit. ``y`` and the nominal columns have a category dtype."""

    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    options: str = ""
    weights: np.ndarray | None = None


class Result(NamedTuple):
    seconds: float
    n_leaves: int
    #: For ``X_test``, with one column per declared class.
    proba: np.ndarray


def installed(program):
    """Say whether "weka" or "r" can be run."""
    if program == "weka":
        return bool(shutil.which("javac")) and Path(WEKA_JAR).is_file()
    if not shutil.which("Rscript"):
        return False
    check = ["Rscript", "-e", 'quit(status = system.file(package = "party") == "")']
    return subprocess.run(check, capture_output=True, check=False).returncode == 0


def run(program, jobs, budget=0.0):
    """Fit each job, again and again for ``budget`` seconds, and keep the best time."""
    with tempfile.TemporaryDirectory() as folder:
        stems = [Path(folder, str(number)) for number in range(len(jobs))]
        for stem, job in zip(stems, jobs, strict=True):
            _write_arff(stem.with_suffix(".train"), job.X, job.y, job.weights)
            unknown = pd.Series([None] * len(job.X_test), dtype=job.y.dtype)
            _write_arff(stem.with_suffix(".test"), job.X_test, unknown, None)
        lines = [f"{s}\t{job.options}\n" for s, job in zip(stems, jobs, strict=True)]
        Path(folder, "jobs").write_text("".join(lines))
        subprocess.run([*COMMANDS[program], folder, str(budget)], check=True)
        return [_read_result(stem.with_suffix(".out")) for stem in stems]


def _write_arff(path, X, y, weights):
    """Write the weights, the features and the class, with categories as codes."""
    columns = {"w": pd.Series(np.ones(len(X)) if weights is None else weights)}
    columns |= {f"x{place}": X[name] for place, name in enumerate(X)} | {"y": y}
    header, table = ["@relation job"], {}
    for name, column in columns.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = ",".join(map(str, range(len(column.cat.categories))))
            header.append(f"@attribute {name} {{{codes}}}")
            column = column.cat.codes.astype("Int64").where(column.notna())
        else:
            header.append(f"@attribute {name} numeric")
        table[name] = column.array
    path.write_text("\n".join([*header, "@data", ""]))
    pd.DataFrame(table).to_csv(path, mode="a", header=False, index=False, na_rep="?")


def _read_result(path):
    first, *rows = path.read_text().splitlines()
    seconds, n_leaves = map(float, first.split())
    return Result(seconds, int(n_leaves), np.loadtxt(rows, ndmin=2))
