import os
from pathlib import Path

# Idle OpenMP threads spin, which is very slow when tests share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A compiled kernel is imported in place of its source, which confuses doctest.
collect_ignore = [
    str(path.with_suffix(".py"))
    for path in Path(__file__).parent.glob("sklearn_treestab/**/*.pxd")
]
