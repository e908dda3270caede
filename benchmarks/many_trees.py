"""500 small trees on the diabetes set, beside R's stablelearner and stable-cart.

The peers are optional: Debian's r-cran-stablelearner, and `pip install stable-cart`.
"""

import importlib.util
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from sklearn.tree import DecisionTreeClassifier

from benchmarks import datasets
from benchmarks.timing import best_times, verdict
from sklearn_treestab import StabilityCV, pairwise_stability
from sklearn_treestab.inspection import feature_usage
from sklearn_treestab.model_selection import Bootstrap

make_tree = partial(
    DecisionTreeClassifier,
    max_depth=4,
    min_samples_leaf=7,
    min_samples_split=20,
    random_state=0,
)
BOOTSTRAP = Bootstrap(500, random_state=0)


def all_pairs(X, y):
    splits = list(BOOTSTRAP.split(X))

    def fit():
        return [make_tree().fit(X[rows], y[rows]) for rows, _ in splits]

    names, trees = ("adjusted_region", "region_compatibility", "agreement"), fit()
    jobs = {name: partial(pairwise_stability, trees, X, measure=name) for name in names}
    times = best_times({"fits": fit} | jobs, repeats=3)
    print(f"500 fits take {times['fits']:.2f} s. All 124,750 pairs take:")
    for name in names:
        cost = times[name] / times["fits"]
        print(f"  {name:<21}{cost:.2f} times as long (limit 2: {verdict(cost < 2)})")


def time_r(X, y):
    """Return the seconds of the three jobs in R, or None without them."""
    check = ["Rscript", "-e", "library(stablelearner); library(rpart)"]
    if (
        not shutil.which("Rscript")
        or subprocess.run(check, capture_output=True).returncode
    ):
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        X.assign(**{"class": y}).to_csv(path, index=False)
        script = Path(__file__).with_suffix(".R")
        output = subprocess.check_output(["Rscript", script, path], text=True)
    return [float(word) for word in output.split()[-3:]]


def beside_peers(frame, labels, X, y):
    # The peers neither score their trees nor look for stand-ins, so ours do not.
    def evaluate(measure, **options):
        return StabilityCV(
            make_tree(), cv=BOOTSTRAP, measures=measure, scoring=False, **options
        ).fit(X, y)

    jobs = {
        # Which features each of 500 trees uses, and where it cuts them.
        "stabletree": lambda: feature_usage(
            evaluate("feature_stability"), stand_ins=False
        ),
        # The total variation distance within 250 pairs of trees.
        "stability": lambda: evaluate("probability_distance", n_repeats=250),
    }
    if importlib.util.find_spec("stable_cart"):
        from stable_cart import bootstrap_instability

        jobs["agreement"] = lambda: evaluate("agreement")
        jobs["stable-cart"] = lambda: bootstrap_instability(
            make_tree, X, y, X, task="categorical", n_bootstrap=500, random_state=0
        )
    times, in_r = best_times(jobs, repeats=2), time_r(frame, labels)
    if in_r is None:
        print("R's stablelearner is not installed, so it is skipped.")
    in_turn = [("stabletree", "usual"), ("stabletree", "lean"), ("stability", "lean")]
    for (name, variant), seconds in zip(in_turn, in_r or (), strict=False):
        gain = seconds / times[name]
        print(
            f"{name} of {variant} rpart: R {seconds:.2f} s, ours {times[name]:.2f} s, "
            f"{gain:.1f} times as fast (target 5: {verdict(gain >= 5)})"
        )
    if "stable-cart" not in times:
        print("stable-cart is not installed, so it is skipped.")
        return
    print(
        f"agreement of 500 trees: stable-cart {times['stable-cart']:.2f} s, "
        f"ours {times['agreement']:.2f} s, "
        f"{times['stable-cart'] / times['agreement']:.2f} times as fast"
    )


def main():
    datasets.require_data()
    frame, labels = datasets.load("diabetes")
    X, y = frame.to_numpy(), labels.cat.codes.to_numpy()
    all_pairs(X, y)
    beside_peers(frame, labels, X, y)


if __name__ == "__main__":
    main()
