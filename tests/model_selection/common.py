from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

IRIS = load_iris()
X, Y = IRIS.data, IRIS.target_names[IRIS.target]


def tree(**params):
    return DecisionTreeClassifier(**{"random_state": 0} | params)


class Spy(DecisionTreeClassifier):
    """A tree that logs each fit in its class."""

    fits: list = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None, check_input=True):
        self.fits.append({"model": self, "X": X, "y": y, "weights": sample_weight})
        return super().fit(X, y, sample_weight=sample_weight)
