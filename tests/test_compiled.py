"""The kernels are compiled where that is required, and also run as plain Python."""

import importlib
import importlib.util
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sklearn_treestab
from sklearn_treestab import Tree
from sklearn_treestab.inspection import tree_diff
from sklearn_treestab.metrics import tree_edit_distance
from sklearn_treestab.metrics._structure import (
    _edit_distance,
    _edit_kernel,
    _shapes,
    _tree_set,
)
from sklearn_treestab.utils import _compiled
from tests.metrics.structure import RANGES, random_spec, specs
from tests.skipping import require

PACKAGE = Path(sklearn_treestab.__file__).parent


def test_every_kernel_is_compiled():
    names = [
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for path in PACKAGE.rglob("*.pxd")
    ]
    assert _edit_kernel.__name__ in names
    plain = [n for n in names if not _compiled.is_compiled(importlib.import_module(n))]
    require(not plain, f"these kernels are not compiled: {plain}")


@pytest.fixture(scope="module")
def plain():
    """The edit kernel from its source, where Cython cannot be imported."""
    source = PACKAGE / "metrics" / "_structure" / "_edit_kernel.py"
    spec = importlib.util.spec_from_file_location("plain_kernel", source)
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cython", None)
        spec.loader.exec_module(module)
    return module


def results(kernel, a, b, cost="decision"):
    options = {"feature_ranges": RANGES, "cost": cost}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_edit_distance, "_edit_kernel", kernel)
        patch.setattr(_tree_set, "Costs", kernel.Costs)
        patch.setattr(_shapes, "Postorder", kernel.Postorder)
        a, b = Tree.from_nested(a), Tree.from_nested(b)
        return tree_edit_distance(a, b, **options), str(tree_diff(a, b, **options))


@pytest.mark.skipif(not _compiled.is_compiled(_edit_kernel), reason="not compiled")
@pytest.mark.filterwarnings("ignore:sklearn-treestab was installed without")
@given(st.data(), st.booleans(), st.sampled_from(["decision", "unit"]))
def test_compiled_and_plain_agree(plain, data, regression, cost):
    a, b = (data.draw(specs(regression=regression)) for _ in range(2))
    assert results(plain, a, b, cost) == results(_edit_kernel, a, b, cost)


def test_the_plain_kernel_warns_once(plain):
    rng = np.random.default_rng(0)
    a, b = random_spec(rng, 20), random_spec(rng, 20)
    _compiled._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert results(plain, a, b) == results(_edit_kernel, a, b)
    assert [one.category for one in caught] == [RuntimeWarning]


def postorder(parent, code=None, number=None):
    code = [-2] * len(parent) if code is None else code
    number = [0] * len(parent) if number is None else number
    arrays = np.array(parent, np.intp), np.array(code, np.intp), np.array(number, float)
    return _edit_kernel.Postorder(*arrays, False)


@pytest.mark.parametrize(
    "parent", [[], [0], [-2], [-1, -1], [-1, 1], [-1, 9], [-1, -7], [-1, 0, 0, 1]]
)
def test_the_kernel_refuses_what_is_not_a_tree(parent):
    with pytest.raises(ValueError, match="tree"):
        postorder(parent)


def test_the_kernel_checks_its_indices():
    single, spans, table = postorder([-1]), np.zeros(1), np.zeros((1, 1))
    for code, number in ((2, 0), (1, 1), (1, -1), (1, np.nan), (1, np.inf)):
        with pytest.raises(ValueError, match="node"):
            _edit_kernel.Costs(
                single, postorder([-1], [code], [number]), spans, 0, table, False
            )
    costs = _edit_kernel.Costs(single, single, spans, 0, table, False)
    with pytest.raises(IndexError):
        costs.between(0, 1)
    with pytest.raises(IndexError):
        _edit_kernel.Alignment(costs).trace(-1, 0)
