"""What a release promises: its public names, its tables and its pickles.

``python tests/release.py`` records the installed release in ``tests/stored/``. Run it
under the oldest and the newest scikit-learn. Recorded files are never edited.
"""

import importlib
import inspect
import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import sklearn_treestab as ts
from sklearn_treestab import display, inspection, learners, metrics, model_selection
from sklearn_treestab.learners._distilled._forest import ForestColumns
from sklearn_treestab.model_selection._scorer import StabilityScorer, TradeoffScorer
from sklearn_treestab.model_selection._split import Folds
from sklearn_treestab.tree._nodes import Annotations
from sklearn_treestab.tree._recipe import Recipe
from sklearn_treestab.tree._routes import Form, Route, Routes
from sklearn_treestab.tree._schema import Column, Schema

STORED = Path(__file__).parent / "stored"
SKLEARN = ".".join(sklearn.__version__.split(".")[:2])
PACKAGES = [
    *("", ".tree", ".learners", ".metrics", ".preprocessing"),
    *(".model_selection", ".inspection", ".display"),
]
#: The private classes that fitted objects hold.
PRIVATE = {StabilityScorer, TradeoffScorer, ForestColumns, Folds}
PRIVATE |= {Annotations, Recipe, Form, Route, Routes, Column, Schema}

_rng = np.random.RandomState(0)
X = _rng.randint(40, size=(120, 3)) / 4
TARGET = 3.0 * (X[:, 0] > 5) + 2.0 * (X[:, 1] > 3) + _rng.randint(5, size=120) / 2
Y = np.array(["low", "middle", "high"])[np.digitize(TARGET, [2.9, 5.4])]
WEIGHTS = 1.0 + _rng.randint(3, size=120)
WITH_MISSING = np.where(_rng.rand(120, 3) < 0.1, np.nan, X)
GRID = (np.arange(121)[:, None] + 3) / 10
MIXED = WITH_MISSING.astype(object)
MIXED[:, 0] = np.array(["a", "b", "c", "d"])[(X[:, 0] // 2.5).astype(int)]


def parameters(function):
    return [
        [
            one.name,
            one.kind.name,
            None if one.default is one.empty else repr(one.default),
        ]
        for one in inspect.signature(function).parameters.values()
    ]


def public_api():
    """Map each public name, methods too, to its parameters; None for a property."""
    api = {}
    for suffix in PACKAGES:
        package = importlib.import_module(f"sklearn_treestab{suffix}")
        for name in package.__all__:
            thing, path = getattr(package, name), f"{package.__name__}.{name}"
            private = "constructor is not public" in " ".join(thing.__doc__.split())
            api[path] = None if private else parameters(thing)
            for base in getattr(thing, "__mro__", ()) if suffix else ():
                for key in vars(base) if "treestab" in base.__module__ else ():
                    if not key.startswith(("_", "set_")):
                        member = getattr(thing, key)
                        is_method = inspect.isroutine(member)
                        api[f"{path}.{key}"] = parameters(member) if is_method else None
    return api


def pickled_paths():
    """List the classes and functions that a pickle may name, as module:name."""
    packages = (importlib.import_module(f"sklearn_treestab{one}") for one in PACKAGES)
    things = {getattr(one, name) for one in packages for name in one.__all__}
    return sorted(f"{one.__module__}:{one.__name__}" for one in things | PRIVATE)


def cart(depth=2):
    return DecisionTreeClassifier(max_depth=depth, random_state=0)


def fit_objects():
    """Fit one of each kind of object that users store."""
    folds = RepeatedStratifiedKFold(n_splits=3, n_repeats=3, random_state=0)
    steps = SimpleImputer(), StandardScaler(), DecisionTreeRegressor(max_depth=2)
    pipeline = make_pipeline(*steps).set_params(decisiontreeregressor__random_state=0)
    forest = RandomForestClassifier(3, max_depth=2, random_state=0)
    c45 = learners.C45Classifier(min_samples_leaf=5)
    objects = {
        "evaluation": ts.StabilityCV(cart(), n_repeats=3).fit(X, Y),
        "evaluation of all measures": ts.StabilityCV(
            cart(), cv=folds, measures="all", scoring=["accuracy", "f1_macro"]
        ).fit(X, Y, sample_weight=WEIGHTS),
        "evaluation of a pipeline": ts.StabilityCV(
            pipeline, cv=model_selection.Bootstrap(4, random_state=0)
        ).fit(WITH_MISSING[:80], TARGET[:80], X_eval=WITH_MISSING[80:]),
        "evaluation of C4.5": ts.StabilityCV(c45, n_repeats=3).fit(MIXED, Y),
        "comparison": ts.compare_stability(
            {"stump": cart(1), "deep": cart(4)}, X, Y, n_repeats=3
        ),
        "search": GridSearchCV(
            cart(),
            {"max_depth": [1, 2]},
            cv=2,
            scoring={
                "accuracy": "accuracy",
                "stability": ts.make_stability_scorer(),
                "both": model_selection.make_tradeoff_scorer("accuracy", weight=0.3),
            },
            refit=ts.MostStableWithin(tolerance=0.01),
        ).fit(X, Y),
        "replicated": ts.ReplicatedEstimator(cart(), n_replicas=3).fit(X, Y),
        "C4.5": c45.fit(MIXED, Y),
        "CTREE": learners.ConditionalInferenceTreeClassifier().fit(MIXED, Y),
        "encoder": ts.RegionEncoder(cart(), sparse_output=False).fit(X, Y),
        "partitioner": ts.RegionPartitioner(forest).fit(X, Y),
        "tree": ts.as_tree(c45),
        "diff": ts.tree_diff(cart(2).fit(X[:50], Y[:50]), cart(3).fit(X, Y), X),
        "curve": metrics.perturbation_curve(Y, n_copies=2),
    }
    objects["report"] = ts.stability_report(objects["evaluation"], title="Stored")
    return objects | fit_retraining_objects(pipeline, forest)


def fit_retraining_objects(pipeline, forest):
    """Fit what users store since 0.2.0."""
    old, new = slice(60), slice(60, None)
    first = cart().fit(X[old], Y[old])
    anchored = ts.AnchoredTreeClassifier(first).fit(X[new], Y[new])
    before = clone(pipeline).fit(WITH_MISSING[old], TARGET[old])
    small = {"max_leaf_nodes": 4, "n_synthetic": 200, "random_state": 0}
    test = inspection.change_test(
        first, X[old], Y[old], X[new], Y[new], n_permutations=19
    )
    return {
        "anchored": anchored,
        "anchored twice": ts.AnchoredTreeClassifier(anchored).fit(X, Y),
        "anchored pipeline": ts.AnchoredTreeRegressor(before).fit(
            WITH_MISSING[new], TARGET[new]
        ),
        "distilled": learners.DistilledTreeClassifier(**small).fit(X, Y),
        "distilled regressor": learners.DistilledTreeRegressor(**small).fit(X, TARGET),
        "scaled tree": ts.as_tree(scaled_model()),
        "change test": test,
        "change report": display.change_report(
            first, anchored, X[new], Y[new], test=test, title="Stored"
        ),
        "drivers": inspection.importance_stability(
            ts.StabilityCV(forest, n_repeats=3).fit(X, Y)
        ),
        "evaluation at full size": ts.StabilityCV(
            cart(), n_repeats=3, full_size=True
        ).fit(X, Y),
    }


def scaled_model():
    """A model that sends some of ``GRID`` another way in float32."""
    tree = DecisionTreeRegressor(random_state=0)
    return make_pipeline(StandardScaler(), tree).fit(GRID[::2], np.arange(61))


def evaluation_answers(evaluation):
    assert "adjusted_region" in evaluation.summary()
    assert "<h1>" in ts.stability_report(evaluation).to_html()
    return {
        "summary": evaluation.summary_,
        "results": evaluation.cv_results_,
        "pairwise": evaluation.pairwise_,
        "overlap": evaluation.overlap_,
        "models": len(evaluation.estimators_),
        "perturbation": evaluation.perturbation().equivalent_ratio,
        "splits": inspection.split_stability(evaluation),
        "rules": inspection.rule_stability(evaluation),
        "rows": inspection.row_instability(evaluation),
        "features": inspection.feature_usage(evaluation, stand_ins=True),
        "families": inspection.cluster_trees(evaluation),
        "medoid": inspection.representative_tree(evaluation).scores,
    }


def answers_of(name, thing):
    """Use one of the objects in the ways that a program would."""
    if name == "evaluation of all measures":
        return evaluation_answers(thing) | {"holmes": thing.holmes_row()}
    if name.startswith("evaluation"):
        return evaluation_answers(thing)
    if name == "comparison":
        assert thing.best in thing.recommendation
        assert thing.best in thing.summary()
        fields = "table", "differences", "p_value", "best", "tied_with_best"
        return {field: getattr(thing, field) for field in fields}
    if name == "search":
        model = ts.ReplicatedEstimator(cart(), n_replicas=3).fit(X, Y)
        scores = {key: scorer(model, X, Y) for key, scorer in thing.scorer_.items()}
        picked = thing.refit(thing.cv_results_)
        return scores | {"picked": picked, "score": thing.score(X, Y)}
    if name == "replicated":
        score = ts.make_stability_scorer()(thing, X)
        return {"labels": thing.predict(X), "stability": score}
    if name in ("C4.5", "CTREE"):
        methods = "predict", "predict_proba", "apply"
        answers = {method: getattr(thing, method)(MIXED) for method in methods}
        return answers | {"tree": ts.as_tree(thing).apply(MIXED)}
    if name in ("encoder", "partitioner"):
        names = thing.get_feature_names_out()
        return {"rows": thing.transform(X), "names": names, "table": thing.regions_}
    if name == "tree":
        assert ts.Tree.from_json(thing.to_json()) == thing
        return {"leaves": thing.apply(MIXED), "labels": thing.predict(MIXED)}
    if name == "diff":
        assert "edit distance" in str(thing)
        edited = thing.apply(cart(2).fit(X[:50], Y[:50])).predict(X)
        fields = "distance", "edits", "changed_rows", "rule_changes"
        return {field: getattr(thing, field) for field in fields} | {"edited": edited}
    if name.startswith(("anchored", "distilled")):
        rows = WITH_MISSING if "pipeline" in name else X
        answers = {"predict": thing.predict(rows), "apply": thing.apply(rows)}
        if name.startswith("distilled"):
            return answers | {"fidelity": thing.fidelity(rows)}
        return answers | {"changes": thing.changes_, "old": thing.previous_.apply(rows)}
    if name == "scaled tree":
        return {kind: thing.apply(GRID.astype(kind)) for kind in ("float32", "float64")}
    if name == "change test":
        assert str(thing)
        fields = "pvalue", "inputs_pvalue", "outcome_changed"
        return {field: getattr(thing, field) for field in fields}
    if name == "drivers":
        assert str(thing)
        return {"features": thing.features}
    if name == "curve":
        return {"mean": thing.mean, "ratio": thing.equivalent_ratio(0.3)}
    return {"titled": "<h1>Stored</h1>" in thing.to_html()}


def function_answers():
    """Call the functions that return tables."""
    return {
        "cross_validate": ts.cross_validate_stability(cart(), X, Y, cv=3),
        "curve": model_selection.stability_curve(
            cart(), X, Y, train_sizes=[0.5], n_splits=3
        ),
        "seeds": inspection.seed_stability(cart(), X, Y, n_seeds=3),
    }


def plain(value):
    """Turn answers into what JSON holds."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    return list(map(plain, value)) if isinstance(value, (list, tuple)) else value


if __name__ == "__main__":
    folder = STORED / ts.__version__
    folder.mkdir(exist_ok=True)
    lines = [f" {json.dumps(k)}: {json.dumps(v)}" for k, v in public_api().items()]
    (folder / "api.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (folder / "paths.json").write_text(json.dumps(pickled_paths(), indent=0) + "\n")
    objects = fit_objects()
    record = {
        "answers": plain({k: answers_of(k, thing) for k, thing in objects.items()}),
        "functions": plain(function_answers()),
        "pickles": {name: pickle.dumps(thing) for name, thing in objects.items()},
    }
    path = folder / f"sklearn-{SKLEARN}.pickle.xz"
    path.write_bytes(lzma.compress(pickle.dumps(record)))
