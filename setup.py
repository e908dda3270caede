"""Compile every module that has a ``.pxd`` file beside it.

The modules are plain Python, so a failed compilation is not fatal: the package
then runs the same source, slowly.
"""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

#: Cython's support code for memory views, compiled once and not into every kernel.
SHARED = "sklearn_treestab._cyutility"

kernels = [
    Extension(
        ".".join(declarations.with_suffix("").parts),
        [declarations.with_suffix(".py").as_posix()],
    )
    for declarations in sorted(Path("sklearn_treestab").rglob("*.pxd"))
]
Path("build").mkdir(exist_ok=True)
extensions = cythonize(
    [Extension(SHARED, ["build/_cyutility.c"]), *kernels],
    build_dir="build",
    shared_utility_qualified_name=SHARED,
    compiler_directives={"language_level": 3, "annotation_typing": False},
)
for extension in extensions:
    extension.optional = True  # cythonize does not carry this flag over
    if os.name != "nt":
        extension.extra_compile_args = ["-g0"]  # debug symbols double the build time

setup(ext_modules=extensions, options={"build_ext": {"parallel": os.cpu_count()}})
