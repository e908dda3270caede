"""Programs and pickles of each recorded release still work, and answer the same."""

import io
import json
import lzma
import pickle
import pkgutil
from dataclasses import replace

import joblib
import numpy as np
import pytest
from sklearn.base import clone

from sklearn_treestab.model_selection import _resampling, _split
from tests import release
from tests.skipping import require

#: Columns whose wording may improve, and timings. Only their length is compared.
FREE = {"rule", "rule_a", "rule_b", "test", "where", "before", "after"}
FREE |= {"fit_time", "score_time"}
#: Since 0.3.0, the intervals of leaves have another method.
FREE |= {"rate_low", "rate_high"}


@pytest.fixture(scope="module", params=sorted(release.STORED.glob("*.*.*/")), ids=str)
def folder(request):
    return request.param


@pytest.fixture(scope="module")
def record(folder):
    path = folder / f"sklearn-{release.SKLEARN}.pickle.xz"
    require(
        path.exists(), f"no pickles were recorded for scikit-learn {release.SKLEARN}"
    )
    return pickle.loads(lzma.decompress(path.read_bytes()))


@pytest.fixture(scope="module")
def objects():
    """Fit them as before 0.3.0: on halves of all rows, and compared on all rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_split, "_DEAL", (0, 1))
        patch.setattr(_resampling, "MIN_UNSEEN", np.inf)
        return release.fit_objects()


def assert_holds(now, then, path=""):
    """Later releases may add keys, and must keep all else."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), path
        for key in then:
            if key in FREE:
                assert len(now[key]) == len(then[key]), f"{path}/{key}"
            else:
                assert_holds(now[key], then[key], f"{path}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for new, old in zip(now, then, strict=True):
            assert_holds(new, old, path)
    elif isinstance(then, float):
        assert now == pytest.approx(then, abs=1e-9, nan_ok=True), path
    else:
        assert now == then, path


def test_names_and_arguments_stay(folder):
    api = release.public_api()
    for name, then in json.loads((folder / "api.json").read_text()).items():
        assert name in api
        if then is not None:
            now = api[name]
            positional = [one[:2] for one in then if one[1].startswith("POSITIONAL")]
            assert [one[:2] for one in now[: len(positional)]] == positional, name
            defaults = {key: default for key, _, default in now}
            changed = {key for key, _, default in then if defaults[key] != default}
            # The default measure now follows the model, and is the same for a tree.
            assert changed <= {"measure", "change"}, name
            assert all(defaults[key] == "None" for key in changed), name
            added = [one for one in now if one[0] not in {old[0] for old in then}]
            assert all(one[2] or one[1].startswith("VAR") for one in added), name


def test_functions_give_the_same_tables(record):
    assert_holds(release.plain(release.function_answers()), record["functions"])


def without_scaling(evaluation):
    """0.1.0 kept min_samples_leaf=5 for the halves, as a user's own cv still does."""
    assert {model.min_samples_leaf for model in evaluation.estimators_} == {2}
    same = clone(evaluation).set_params(cv=evaluation._run.data.splits)
    return same.fit(release.MIXED, release.Y)


def without_blending(tree):
    """A tree of C4.5 sent a row with a missing value down one branch alone."""
    return type(tree)(replace(tree._nodes, blends=None, routes={}))


#: Results that were wrong in a release, and how to get the recorded ones all the same.
CORRECTED = {
    **{(one, "tree"): without_blending for one in ("0.1.0", "0.2.0")},
    ("0.1.0", "evaluation of C4.5"): without_scaling,
}


def test_the_same_program_gives_the_same_answers(folder, record, objects):
    for name, then in record["answers"].items():
        as_then = CORRECTED.get((folder.name, name), lambda thing: thing)
        now = release.answers_of(name, as_then(objects[name]))
        if name == "evaluation of all measures":  # "all" takes in later measures too
            old = np.isin(now["summary"]["measure"], then["summary"]["measure"])
            now["summary"] = {key: rows[old] for key, rows in now["summary"].items()}
        if name == "change test":  # another method gives its p-values
            then = {"outcome_changed": then["outcome_changed"]}
        assert_holds(release.plain(now), then, name)


def test_pickles_load_and_can_be_stored_again(record):
    for name, stored in record["pickles"].items():
        file = io.BytesIO()
        joblib.dump(pickle.loads(stored), file)
        again = joblib.load(io.BytesIO(file.getvalue()))
        for thing in (pickle.loads(stored), again):
            now = release.plain(release.answers_of(name, thing))
            assert_holds(now, record["answers"][name], name)


def test_new_pickles_name_only_public_objects(objects):
    """So the paths that ``release.pickled_paths`` records are all that must last."""
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}:{name}")
            return super().find_class(module, name)

    for name, thing in objects.items():
        release.answers_of(name, thing)  # fills every cache
        Recorder(io.BytesIO(pickle.dumps(thing))).load()
    ours = {name for name in named if name.startswith("sklearn_treestab")}
    assert len(ours) > 10
    assert ours <= set(release.pickled_paths())


@pytest.mark.parametrize("file", sorted(release.STORED.glob("*/paths.json")), ids=str)
def test_paths_that_pickles_name_still_lead_somewhere(file):
    """If one has moved, add it to ``MOVED`` in ``sklearn_treestab/_pickles.py``."""
    for path in json.loads(file.read_text()):
        assert pkgutil.resolve_name(path).__name__ == path.partition(":")[2]
