import numpy as np
import pytest

from sklearn_treestab import MostStableWithin
from sklearn_treestab.display import TradeoffDisplay

plt = pytest.importorskip("matplotlib.pyplot")
plt.switch_backend("agg")

SPLITS = {
    "accuracy": np.array([[0.88, 0.88, 0.7, 0.95], [0.92, 0.9, 0.8, 0.95]]),
    "stability": np.array([[0.5, 0.7, 0.9, -0.0], [0.7, 0.6, 0.9, -0.0]]),
}
RESULTS = {f"mean_test_{name}": one.mean(axis=0) for name, one in SPLITS.items()} | {
    f"split{k}_test_{name}": one[k] for name, one in SPLITS.items() for k in (0, 1)
}


def test_error_bars_the_band_and_the_candidates_within_noise():
    ax = TradeoffDisplay(RESULTS, chosen=1, rule=MostStableWithin()).plot().ax_
    across, up, close = ax.collections
    assert len(ax.lines[0].get_xydata()) == 3  # the last never splits
    np.testing.assert_allclose(across.get_segments()[0], [[0.5, 0.9], [0.7, 0.9]])
    np.testing.assert_allclose(up.get_segments()[2], [[0.9, 0.7], [0.9, 0.8]])
    np.testing.assert_allclose(close.get_offsets(), [[0.6, 0.9]])
    band = ax.transData.inverted().transform(ax.patches[0].get_verts())[:, 1]
    assert (band.min(), band.max()) == pytest.approx((0.88, 0.9))
    plt.close(ax.figure)


def test_a_rule_on_other_scores_is_refused():
    with pytest.raises(ValueError, match="rule must be"):
        TradeoffDisplay(RESULTS, rule=MostStableWithin("f1")).plot()
