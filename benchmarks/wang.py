"""Wang et al.'s Tables 4 and 5, and the numbers behind their Figures 3 to 5."""

import csv

import numpy as np
from sklearn.model_selection import ShuffleSplit

from benchmarks import datasets
from benchmarks.retest import retested
from benchmarks.timing import verdict
from benchmarks.wang_learners import cart, learners
from sklearn_treestab import StabilityCV, compare_stability
from sklearn_treestab.metrics import expected_region_compatibility, perturbation_curve
from sklearn_treestab.tree import leaf_ids

KERNELS = {"id": "identity", "jac": "jaccard"}
TOLERANCES = {"id": 0.04, "jac": 0.03}
SHARES = (0.5, 0.6, 0.7, 0.8, 0.9)
SHOWN_RATIOS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.49]


def resamples(share):
    return ShuffleSplit(30, train_size=share, random_state=0)


def limits(name):
    """Return each kernel's theory, experiment and exact theory, over 30 CART trees."""
    X, y = datasets.load(name)
    evaluation = StabilityCV(cart(X), cv=resamples(0.7), measures="region_stability")
    partitions = [leaf_ids(tree, X) for tree in evaluation.fit(X, y).estimators_]

    def values(regions, kernel, seed):
        curve = perturbation_curve(
            regions, ratios=[0.49], kernel=kernel, random_state=seed
        )
        theory = expected_region_compatibility(
            regions, regions, kernel=kernel, method="approximate"
        )
        exact = expected_region_compatibility(regions, regions, kernel=kernel)
        return theory, curve.mean[0], exact

    return {
        key: np.mean(
            [values(p, kernel, seed) for seed, p in enumerate(partitions)], axis=0
        )
        for key, kernel in KERNELS.items()
    }


def table_4():
    print("Table 4, at ratio 0.49: ours (published)")
    print(f"{'':<15}RC_ID theory   experiment     RC_Jac theory  experiment     exact")
    gaps, differing = {"Theorems 7 and 8": {}, "the exact expectation": {}}, []
    table = datasets.read_table("published/wang_table4.csv")
    for name, printed in table.items():
        cells, matches, found = [], True, limits(name)
        for key, (*ours, _) in found.items():
            published = [
                float(printed[f"rc_{key}_{kind}"]) for kind in ("theory", "experiment")
            ]
            cells += [
                f"{a:.3f} ({b:.3f})  " for a, b in zip(ours, published, strict=True)
            ]
            matches &= abs(np.subtract(ours, published)).max() <= TOLERANCES[key]
        for by_set, column in zip(gaps.values(), (0, 2), strict=True):
            by_set[name] = max(abs(row[column] - row[1]) for row in found.values())
        differing += [] if matches else [name]
        cells += [f"{found['jac'][2]:.3f}", "" if matches else "  differs"]
        print(f"{name:<15}{''.join(cells)}", flush=True)
    for theory, by_set in gaps.items():
        second, worst = sorted(by_set, key=by_set.get)[-2:]
        print(
            f"Largest gaps between experiment and {theory}: "
            f"{by_set[worst]:.4f} on {worst}, {by_set[second]:.4f} on {second} "
            f"(limit 0.01: {verdict(by_set[worst] <= 0.01)})"
        )
    matched = len(table) - len(differing)
    print(f"Rows that match: {matched} of 20 (target 12: {verdict(matched >= 12)})")
    print(f"Rows that differ: {', '.join(differing)}")


def table_5(published):
    print("\nTable 5: mean ranks and Friedman's p, ours (published); the jackknife's p")
    print(f"{'':<20}CART         CTREE        C4.5         p")
    results, errors = {}, {share: [] for share in SHARES}
    for (name, share), printed in published.items():
        X, y = datasets.load(name)
        options = {"cv": resamples(share), "measure": "region_compatibility"}
        results[name, share] = result = compare_stability(
            learners(X), X, y, test="friedman", **options
        )
        jackknife = retested(result, "jackknife")
        ours = [*result.table["mean_rank"], result.p_value]
        theirs = [float(printed[key]) for key in (*result.table["learner"], "p_value")]
        errors[share] += list(abs(np.subtract(ours, theirs))[:3])
        cells = "".join(
            f"{a:.2f} ({b:.2f})  " for a, b in zip(ours, theirs, strict=True)
        )
        print(f"{name:<15}{share:.0%}  {cells}{jackknife.p_value:.2f}", flush=True)
    means = ", ".join(
        f"{np.mean(errors[share]):.2f} at {share:.0%}" for share in SHARES
    )
    print(f"Mean absolute rank error: {means}")
    print(f"At 70% (limit 0.3): {verdict(np.mean(errors[0.7]) <= 0.3)}")
    for name, expected in (("ecoli", "c45"), ("wdbc", "ctree")):
        picks = [results[name, share].best for share in SHARES]
        print(f"Recommended for {name}, 50% to 90%: {picks} (published {expected})")
    return results


def figures(names, results):
    print("\nFigure 3: RC_Jac of a 70% tree with its perturbed copies, at ratios")
    print(f"{'':<22}{''.join(f'{ratio:<7}' for ratio in SHOWN_RATIOS)}")
    evaluations = [
        (f"{name:<15}{learner:<7}", name, evaluation)
        for name in names
        for learner, evaluation in results[name, 0.7].evaluations.items()
    ]
    for label, name, evaluation in evaluations:
        regions = leaf_ids(evaluation.estimators_[0], datasets.load(name)[0])
        curve = perturbation_curve(regions, ratios=SHOWN_RATIOS)
        print(label + "".join(f"{value:<7.3f}" for value in curve.mean))

    print("\nFigure 4: least, mean and greatest RC_Jac at 70% (equivalent ratio)")
    for label, _, evaluation in evaluations:
        found = evaluation.perturbation()
        cells = zip(
            found.region_compatibility.values(),
            found.equivalent_ratio.values(),
            strict=True,
        )
        print(label + "".join(f"{rc:.3f} ({ratio:5.1%})  " for rc, ratio in cells))
    print("Published: the greatest for CART on iris is under 4%.")

    print("\nFigure 5: mean RC_Jac at training shares of 50% to 90%")
    falls = []
    for name in names:
        means = np.array([results[name, share].table["mean"] for share in SHARES])
        for learner, curve in zip(results[name, 0.7].evaluations, means.T, strict=True):
            falls.append(curve[-1] < curve[0])
            print(
                f"{name:<15}{learner:<7}" + "".join(f"{value:<7.3f}" for value in curve)
            )
    print(
        f"Lower at 90% than at 50%: {sum(falls)} of {len(falls)} "
        f"({verdict(all(falls))})"
    )


def main():
    datasets.require_data()
    table_4()
    with open(datasets.DATA / "published" / "wang_table5.csv", newline="") as file:
        rows = {(r["name"], float(r["train_ratio"])): r for r in csv.DictReader(file)}
    figures(list(dict.fromkeys(name for name, _ in rows)), table_5(rows))


if __name__ == "__main__":
    main()
