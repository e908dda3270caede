"""The result of comparing learners, and how it is put in words."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from sklearn_treestab.metrics._measures import get_measure
from sklearn_treestab.model_selection._stability_cv import StabilityCV
from sklearn_treestab.model_selection._summary import (
    caveats,
    describe_design,
    interval_text,
    number,
    text_table,
    wrap,
)


@dataclass(frozen=True, eq=False)
class StabilityComparison:
    """What :func:`compare_stability` found. ``print`` shows its summary.

    Attributes
    ----------
    measure, test : str
        The measure and the test that were used.
    alpha : float
        The level of significance.
    table : dict of columns
        One row per learner, in the order given: ``learner``, ``mean``, ``se``,
        ``ci_low``, ``ci_high``, ``score`` (on held-out rows; by default a
        classifier's accuracy) and ``mean_rank`` (over pairs; 1 is the most stable).
    differences : dict of columns
        One row per two learners: ``first``, ``second``, ``difference`` (of the means,
        first minus second), ``p_value`` (after Holm's correction), ``significant``.
    p_value : float
        For the hypothesis that all the learners are equally stable.
    best : object
        The name of the learner with the best mean, significantly so or not.
    tied_with_best : tuple
        The other learners that ``best`` does not beat significantly.
    evaluations : dict
        Each learner's fitted :class:`StabilityCV`.
    """

    measure: str
    test: str
    alpha: float
    table: dict[str, Any] = field(repr=False)
    differences: dict[str, Any] = field(repr=False)
    p_value: float
    best: Any
    tied_with_best: tuple[Any, ...]
    evaluations: dict[Any, StabilityCV] = field(repr=False)

    @property
    def recommendation(self) -> str:
        """A sentence or two on which learner to choose, and how sure that is."""
        level = f"at the {self.alpha * 100:g}% level"
        if self.tied_with_best:
            others = " and ".join(map(str, self.tied_with_best))
            text = (
                f"{self.best} has the best mean {self.measure}, but the difference "
                f"from {others} is not significant {level}. Choose among them on "
                "other grounds."
            )
        else:
            text = (
                f"{self.best} is recommended: it is the most stable by {self.measure}, "
                f"and significantly so {level}."
            )
        if "score" in self.table:
            scores = dict(zip(self.table["learner"], self.table["score"], strict=True))
            leader = max(scores, key=scores.__getitem__)
            if number(scores[leader]) != number(scores[self.best]):
                text += (
                    f" {leader} scores higher on held-out rows: "
                    f"{number(scores[leader])} against {number(scores[self.best])}."
                )
        return text

    def summary(self) -> str:
        """Describe the comparison in a table and a few sentences.

        Returns
        -------
        text : str
            A report to print.
        """
        table = self.table
        extra = [column for column in ("mean_rank", "score") if column in table]
        rows = [["learner", self.measure, "95% interval", *extra]]
        for k, name in enumerate(table["learner"]):
            interval = interval_text(table["ci_low"][k], table["ci_high"][k])
            rest = [number(table[column][k]) for column in extra]
            rows.append([str(name), number(table["mean"][k]), interval, *rest])
        gaps = [["learners", "difference", "p-value"]] + [
            [f"{first} - {second}", number(gap), "<0.001" if p < 0.001 else number(p)]
            for first, second, gap, p, _ in zip(*self.differences.values(), strict=True)
        ]
        best = self.evaluations[self.best]
        notes = [f"{self.measure} ({get_measure(self.measure).meaning})."]
        notes += caveats(best._run, best.overlap_)
        if self.test == "friedman":
            notes.append(
                "Friedman's test takes pairs of trees for independent observations. "
                "They are not, so it is overconfident."
            )
        sections = [
            [wrap(describe_design(best._run))],
            text_table(rows),
            [*text_table(gaps), f"({self.test} test, with Holm's correction)"],
            [wrap(self.recommendation)],
            [wrap(f"* {note}", "  ") for note in notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections)

    def __str__(self) -> str:
        return self.summary()
