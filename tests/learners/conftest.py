import pytest

from sklearn_treestab.learners import C45Classifier, ConditionalInferenceTreeClassifier


@pytest.fixture(params=[C45Classifier, ConditionalInferenceTreeClassifier])
def learner(request):
    """Each of the two estimator classes in turn."""
    return request.param
