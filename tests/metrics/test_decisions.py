import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier

from sklearn_treestab.metrics._decisions import Decision
from sklearn_treestab.tree._read._model import ModelView

X = np.arange(10.0)[:, None]
Y = np.where(X[:, 0] > 4, "yes", "no")


def chosen(model, weights=None, **options):
    decisions = Decision(**options).decide(ModelView(model, X), weights)
    return np.flatnonzero(decisions).tolist()


def test_labels_thresholds_and_top_shares():
    model = LogisticRegression().fit(X, Y)
    assert Decision().decide(ModelView(model, X)).tolist() == Y.tolist()
    assert chosen(model, threshold=0.5) == [5, 6, 7, 8, 9]
    assert chosen(model, top_share=0.3) == [7, 8, 9]
    assert chosen(model, top_share=0.2, pos_label="no") == [0, 1]
    assert chosen(model, np.r_[np.ones(9), 9], top_share=0.5) == [9]
    assert chosen(LinearRegression().fit(X, -X[:, 0]), threshold=-1.5) == [0, 1]


def test_rows_tied_at_the_edge_are_all_selected():
    selected = Decision(top_share=0.4).select(np.array([2, 3, 1, 2, 0]))
    assert selected.tolist() == [True, True, False, True, False]


@pytest.mark.parametrize(
    ("learner", "y", "options", "message"),
    [
        (LogisticRegression, Y, {"threshold": 0.5, "top_share": 0.2}, "not both"),
        (LogisticRegression, Y, {"top_share": 20}, "top_share must be"),
        (LogisticRegression, Y, {"threshold": 50}, "threshold must be"),
        (LogisticRegression, Y, {"threshold": 0.5, "pos_label": 1}, "'no', 'yes'"),
        (LogisticRegression, X[:, 0] // 4, {"threshold": 0.5}, "pos_label must name"),
        (RidgeClassifier, Y, {"top_share": 0.2}, "no predict_proba"),
    ],
)
def test_bad_input(learner, y, options, message):
    with pytest.raises(ValueError, match=message):
        chosen(learner().fit(X, y), **options)
