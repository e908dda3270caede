import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from sklearn_treestab import Tree, as_tree
from sklearn_treestab.tree import as_trees, leaf_ids

X_WINE, CODES = load_wine(return_X_y=True)
LABELS = np.array(["red", "amber", "white"])[CODES]


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(random_state=0),
        DecisionTreeClassifier(max_leaf_nodes=9, random_state=0),
        DecisionTreeClassifier(ccp_alpha=0.02, class_weight={0: 5}, random_state=0),
        ExtraTreeClassifier(random_state=0),
        DecisionTreeRegressor(max_leaf_nodes=12, random_state=0),
        ExtraTreeRegressor(random_state=0),
    ],
    ids=repr,
)
def test_single_trees(model, container):
    X = container(X_WINE)
    tree = as_tree(model.fit(X, CODES))
    assert (tree.n_nodes, tree.depth) == (model.tree_.node_count, model.get_depth())
    assert tree.n_leaves == model.get_n_leaves()
    for twin in (tree, Tree.from_json(tree.to_json())):
        assert np.array_equal(twin.apply(X), model.apply(X))
        assert np.array_equal(twin.predict(X), model.predict(X))
    assert np.array_equal(Tree.from_nested(tree.to_nested()).apply(X), model.apply(X))
    assert np.array_equal(leaf_ids(model, X), model.apply(X))


@given(st.floats(-1e30, 1e30), st.floats(1e-5, 1), st.booleans())
def test_apply_agrees_around_a_threshold(low, gap, extra):
    X = [[low], [low + gap * max(1, abs(low))]]
    kind = ExtraTreeClassifier if extra else DecisionTreeClassifier
    model = kind(random_state=0).fit(X, [0, 1])
    tree = as_tree(model)
    assert tree.to_nested()["threshold"] == model.tree_.threshold[0]
    centres = np.array([model.tree_.threshold[0], tree._nodes.bound[0]])
    near = [np.nextafter(centres, side) for side in (-np.inf, np.inf)]
    steps = np.linspace(-2, 2, 33) * abs(np.spacing(np.float32(centres[0])))
    probe = np.concatenate([centres, *near, centres[0] + steps])[:, None]
    assert np.array_equal(tree.apply(probe), model.apply(probe))


@pytest.mark.parametrize(
    ("values", "printed"),
    [
        ((1.7, 1.8), "<= 1.75"),
        ((0.6, 1.0), "<= 0.8"),
        ((-1, 1), "<= 0"),
        ((1_700_000_000, 1_700_000_256), "<= 1700000191"),
    ],
)
def test_printed_cuts_are_short_and_true(values, printed):
    model = DecisionTreeClassifier().fit(np.array(values)[:, None], [0, 1])
    _, _, sign, number, *_ = as_tree(model).rules()[0].split()
    assert f"{sign} {number}" == printed
    assert model.predict([[float(number)], [float(number) + 1]]).tolist() == [0, 1]


def test_a_printed_threshold_is_round_unless_the_model_sends_that_right():
    sides = set()
    for tenths in range(1, 60):
        model = DecisionTreeClassifier().fit(
            [[tenths / 10], [(tenths + 1) / 10]], [0, 1]
        )
        _, _, sign, number, *_ = as_tree(model).rules()[0].split()
        middle = (2 * tenths + 1) / 20
        sides.add(side := model.predict([[middle]])[0])
        assert (sign, model.predict([[float(number)]])[0]) == ("<=", 0)
        assert (
            (middle - 1e-6 < float(number) < middle) if side else number == str(middle)
        )
    assert sides == {0, 1}


def test_missing_values_take_the_learned_side():
    rng = np.random.default_rng(0)
    X = np.where(rng.random(X_WINE.shape) < 0.2, np.nan, X_WINE)
    X[CODES == 2, 0] = np.nan
    for train in (X, X_WINE):
        model = DecisionTreeClassifier(random_state=0).fit(train, LABELS)
        tree = as_tree(model)
        for twin in (tree, Tree.from_nested(tree.to_nested())):
            assert np.array_equal(twin.apply(X), model.apply(X))
    assert "missing" not in str(tree)


def test_rules_mention_missing_values_that_take_the_smaller_side():
    X = np.array([1, np.nan, 5, 6, 7, 8])[:, None]
    model = DecisionTreeClassifier().fit(X, list("aabbbb"))
    assert as_tree(model).rules()[0] == "if (x0 <= 3 or x0 is missing) then a"


def test_missing_against_present():
    model = DecisionTreeClassifier().fit([[1], [2], [np.nan], [np.nan]], list("aabb"))
    assert as_tree(model).rules() == [
        "if x0 is not missing then a",
        "if x0 is missing then b",
    ]


def test_a_tree_does_not_change_with_its_model():
    model = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X_WINE, LABELS)
    tree = as_tree(model)
    text = tree.to_json()
    model.tree_.threshold[:] = 0
    model.classes_[:] = "x"
    assert tree.to_json() == text


def test_names_can_be_given():
    iris = load_iris()
    model = DecisionTreeClassifier(max_depth=1, random_state=0)
    model.fit(iris.data, iris.target)
    tree = as_tree(
        model, feature_names=["a", "b", "c", "d"], class_names=iris.target_names
    )
    assert tree.rules()[0] == "if d <= 0.8 then setosa"
    with pytest.raises(ValueError, match="1 names for 4"):
        as_tree(model, feature_names=["a"])
    with pytest.raises(ValueError, match="3 classes"):
        as_tree(model, class_names=["a"])


BAGGED = {"max_features": 0.5, "bootstrap_features": True}
SCALED_TREE = make_pipeline(StandardScaler(), DecisionTreeClassifier())


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(5),
        ensemble.ExtraTreesClassifier(5),
        ensemble.BaggingClassifier(n_estimators=5, **BAGGED),
    ],
    ids=repr,
)
def test_members_vote_as_their_ensemble(model, container):
    X = container(X_WINE)
    model.set_params(random_state=0).fit(X, LABELS)
    trees = as_trees(model)
    leaves = np.column_stack([tree.apply(X) for tree in trees])
    assert np.array_equal(leaves, leaf_ids(model, X))
    votes = np.mean([tree.predict(X)[:, None] == model.classes_ for tree in trees], 0)
    assert votes == pytest.approx(model.predict_proba(X))


def test_bagged_pipelines_that_lack_a_class():
    X = pd.DataFrame(X_WINE).add_prefix("c")
    member = make_pipeline(StandardScaler(), DecisionTreeClassifier())
    model = ensemble.BaggingClassifier(member, 20, max_samples=4, random_state=0)
    trees = as_trees(model.fit(X, LABELS))
    assert min(len(tree.classes) for tree in trees) < 3
    votes = np.mean([tree.predict(X)[:, None] == model.classes_ for tree in trees], 0)
    assert votes == pytest.approx(model.predict_proba(X))


@pytest.mark.parametrize(
    "kind",
    [
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesRegressor,
        ensemble.BaggingRegressor,
    ],
)
def test_regression_members_average_to_their_ensemble(kind):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    model = make_pipeline(StandardScaler(), kind(n_estimators=3, random_state=0))
    trees = as_trees(model.fit(X, y))
    assert trees[0].feature_names == tuple(X.columns)
    assert np.mean([t.predict(X) for t in trees], 0) == pytest.approx(model.predict(X))


def test_adaboost_may_stop_early():
    model = ensemble.AdaBoostClassifier(DecisionTreeClassifier(), random_state=0)
    (tree,) = as_trees(model.fit(X_WINE, LABELS))
    assert np.array_equal(tree.predict(X_WINE), LABELS)
    assert leaf_ids(model, X_WINE).shape == (len(LABELS), 1)


def test_gradient_boosting_has_a_tree_per_stage_and_class():
    X = pd.DataFrame(X_WINE).add_prefix("c")
    model = ensemble.GradientBoostingClassifier(n_estimators=4, init="zero")
    trees = as_trees(model.fit(X, LABELS))
    corrections = np.column_stack([tree.predict(X) for tree in trees])
    total = 0.1 * corrections.reshape(-1, 4, 3).sum(axis=1)
    assert total == pytest.approx(model.decision_function(X))
    assert np.array_equal(leaf_ids(model, X).T, [tree.apply(X) for tree in trees])
    assert np.array_equal(leaf_ids(model, X[X.columns[::-1]]), leaf_ids(model, X))
    with pytest.raises(ValueError, match="feature names"):
        leaf_ids(model, X.rename(columns={"c0": "other"}))


def test_wrappers_come_off_in_any_order():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    search = GridSearchCV(DecisionTreeRegressor(random_state=0), {"max_depth": [2, 3]})
    inner = make_pipeline(StandardScaler(), make_pipeline(StandardScaler(), search))
    model = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp)
    tree = as_tree(FrozenEstimator(model.fit(X, y)))
    assert tree.predict(X) == pytest.approx(model.predict(X))
    assert np.array_equal(tree.apply(X), leaf_ids(model, X))


@pytest.mark.parametrize("read", [as_tree, as_trees, lambda m: leaf_ids(m, X_WINE)])
def test_models_that_cannot_be_read(read):
    search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1]}, refit=False)
    for unfitted in (DecisionTreeClassifier(), SCALED_TREE, search):
        with pytest.raises(NotFittedError, match="call fit"):
            read(unfitted)
    with pytest.raises(ValueError, match="refit=False"):
        read(search.fit(X_WINE, CODES))
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    with pytest.raises(TypeError, match=r"has no trees.*agreement"):
        read(linear.fit(X_WINE, CODES))
    for thing in (None, "tree", DecisionTreeClassifier):
        with pytest.raises(TypeError, match="must be a fitted estimator"):
            read(thing)


def test_bagging_of_other_models_has_no_trees():
    model = ensemble.BaggingClassifier(GaussianNB(), 2).fit(X_WINE, CODES)
    with pytest.raises(TypeError, match="GaussianNB, which has no trees"):
        as_trees(model)


def test_as_tree_refuses_ensembles_and_several_outputs():
    with pytest.raises(ValueError, match="as_trees"):
        as_tree(ensemble.RandomForestClassifier(2).fit(X_WINE, CODES))
    model = DecisionTreeRegressor().fit(X_WINE, X_WINE[:, :2])
    with pytest.raises(ValueError, match="2 outputs"):
        as_tree(model)
    assert np.array_equal(leaf_ids(model, X_WINE), model.apply(X_WINE))


@pytest.mark.skipif(
    "categorical_features" not in DecisionTreeClassifier().get_params(),
    reason="categorical splits need scikit-learn 1.10",
)
@pytest.mark.parametrize(
    "kind", [DecisionTreeClassifier, ensemble.RandomForestClassifier]
)
@pytest.mark.filterwarnings("ignore:X does not have valid")  # from the forest's own fit
def test_native_categorical_splits_route_as_their_model(kind):
    def rows(seed, colors):
        rng = np.random.default_rng(seed)
        color = pd.Categorical(rng.choice(np.array(colors, object), 300))
        return pd.DataFrame({"age": rng.integers(50, size=300), "color": color})

    X, later = rows(0, [*"bcdefgh", None]), rows(1, [*"acdefghz", None])
    y = X.color.isin([*"ceh"]) ^ (X.age > 40) ^ (np.arange(300) % 9 == 0)
    model = kind(categorical_features="from_dtype", random_state=0, max_depth=5)
    trees = [Tree.from_json(one.to_json()) for one in as_trees(model.fit(X, y))[:9]]
    assert "color in {" in str(trees[0])
    for table in X, later:
        expected = model.apply(table).reshape(300, -1).T[:9]
        assert np.array_equal([tree.apply(table) for tree in trees], expected)
