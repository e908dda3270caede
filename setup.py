"""Compile every module that has a ``.pxd`` file beside it.

The modules are plain Python, so a failed compilation is not fatal: the package
then runs the same source, slowly.
"""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = cythonize(
    [
        Extension(
            ".".join(declarations.with_suffix("").parts),
            [declarations.with_suffix(".py").as_posix()],
        )
        for declarations in sorted(Path("sklearn_treestab").rglob("*.pxd"))
    ],
    build_dir="build",
    compiler_directives={"language_level": 3, "annotation_typing": False},
)
for extension in extensions:
    extension.optional = True  # cythonize does not carry this flag over

setup(ext_modules=extensions)
