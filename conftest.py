from pathlib import Path

# A compiled kernel is imported in place of its source, which confuses doctest.
collect_ignore = [
    str(path.with_suffix(".py"))
    for path in Path(__file__).parent.glob("sklearn_treestab/**/*.pxd")
]
