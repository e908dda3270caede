"""Put one comparison's fits to the other test, to save fitting them twice."""

from sklearn_treestab.model_selection._compare import conclude


def retested(comparison, test):
    return conclude(comparison.evaluations, comparison.measure, test, comparison.alpha)
