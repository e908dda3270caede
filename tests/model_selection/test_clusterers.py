import numpy as np
import pytest
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_treestab import StabilityCV, make_stability_scorer

TRIANGLE = [[0, 0], [10, 0], [5, 5 * np.sqrt(3)]]


def blobs(seed=0):
    return make_blobs(600, centers=TRIANGLE, random_state=seed)[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_stability_finds_three_clusters(seed):
    X, counts = blobs(seed), range(2, 7)
    model = KMeans(n_init=3, random_state=seed)
    search = GridSearchCV(
        model, {"n_clusters": counts}, scoring=make_stability_scorer()
    )
    assert search.fit(X).best_params_ == {"n_clusters": 3}
    evaluations = [
        StabilityCV(model.set_params(n_clusters=k)).fit(X).summary_ for k in counts
    ]
    assert counts[np.argmax([summary["mean"][0] for summary in evaluations])] == 3


@pytest.mark.parametrize("model", [KMeans(3, n_init=3), GaussianMixture(3, n_init=3)])
def test_the_default_measures_are_those_of_regions(model):
    pipeline = make_pipeline(StandardScaler(), model.set_params(random_state=0))
    fitted = StabilityCV(pipeline, n_repeats=3).fit(blobs())
    assert fitted.summary_["mean"].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("model", "measure", "message"),
    [
        (KMeans(), "agreement", "neither labels nor numbers"),
        (KMeans(), "edit_distance", "has no tree"),
        (DBSCAN(), "adjusted_region", "has no trees"),
    ],
)
def test_measures_that_do_not_apply(model, measure, message):
    with pytest.raises(ValueError, match=message):
        StabilityCV(model, measures=[measure]).fit(blobs())
