import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from sklearn_treestab.display import BacktestDisplay

plt = pytest.importorskip("matplotlib.pyplot")
plt.switch_backend("agg")

TABLE = {
    "period": ["$9_", "$9_", "10", "10"],
    "policy": ["refit", "_other"] * 2,
    "score": [0.7, 0.8, 0.9, 0.6],
    "adjusted_region": [0.2, 1.0, 0.4, 0.8],
    "changed_rows": [0.3, 0.0, 0.1, 0.1],
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_means_and_time_are_drawn_for_each_policy():
    display = BacktestDisplay(pd.DataFrame(TABLE)).plot()
    means, scores, changes = (
        [one.get_xydata() for one in ax.lines] for ax in display.axes_
    )
    np.testing.assert_allclose(means, [[[0.3, 0.8]], [[0.9, 0.7]]])
    np.testing.assert_allclose(scores, [[[0, 0.7], [1, 0.9]], [[0, 0.8], [1, 0.6]]])
    np.testing.assert_allclose(changes[0], [[0, 0.2], [1, 0.4]])
    display.figure_.canvas.draw()
    assert [t.get_text() for t in display.ax_.get_legend().texts] == ["refit", "_other"]
    assert [t.get_text() for t in display.axes_[1].get_xticklabels()] == ["$9_", "10"]


@pytest.mark.parametrize("change", ["adjusted_region", "changed_rows"])
def test_more_change_is_to_the_right(change):
    ax = plt.gca()
    assert BacktestDisplay(TABLE).plot(ax, change=change).axes_ == [ax]
    refit, other = (ax.transData.transform(one.get_xydata())[0, 0] for one in ax.lines)
    assert refit > other


def test_from_estimator_names_the_score():
    x = np.arange(90.0)
    display = BacktestDisplay.from_estimator(
        DecisionTreeRegressor(max_depth=1), x[:, None], x, periods=x % 3
    )
    assert display.ax_.get_ylabel() == "mean r2"
    assert len(display.ax_.lines) == len(display.table["policy"]) == 4


def test_bad_input():
    with pytest.raises(TypeError, match="result of backtest_retraining"):
        BacktestDisplay({"score": []}).plot()
    with pytest.raises(ValueError, match="change must be one of"):
        BacktestDisplay(TABLE).plot(change="score")
    with pytest.raises(ValueError, match="one Axes or three"):
        BacktestDisplay(TABLE).plot(plt.subplots(2)[1])
