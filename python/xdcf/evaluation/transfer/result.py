"""What the transfer report found."""

import datetime
from dataclasses import dataclass, field

import pandas as pd

from xdcf.evaluation.transfer.verdict import HELPS, HURTS, MEASURES, MIXED, verdict_of
from xdcf.evaluation.transfer.wording import Wording
from xdcf.report import transfer as sections
from xdcf.report.diagnostics import diagnostics
from xdcf.report.page import Displayable, Page, format_intervals, format_p


@dataclass(frozen=True, eq=False, repr=False)
class TransferReport(Displayable):
    """What ``transfer_report`` found. A gain is positive whether the metric rises or falls.

    The 95% of the intervals, and each ``p``, hold for all the rows together.

    Attributes:
        answers: A row for each source, ``of`` lists and of ratings: the ``finding``, the
            ``action``, the gain over all tested users in ``percent`` with its interval, and
            ``more_data``, how many times as many tested users would settle an open question.
        table: A row for each source, group of users and metric. ``alone``, ``together`` and
            ``control`` are the three arms' values. ``gain`` is how much better ``together`` is
            than ``alone``, from ``low`` to ``high``, and also in ``percent``. ``p`` asks that the
            change be more than trivial, and that a gain beat the control too.
        examples: A few users' ``history``, and their lists ``alone`` and ``together``.
        overlap: What each source shares with the target.
        correlation: Between the domains, if the model learns it.
    """

    target: str
    model: str
    k: int
    folds: int
    tested_from: str  # the moment of the cut, if the test is on the future
    answers: pd.DataFrame
    table: pd.DataFrame
    examples: pd.DataFrame  # user, group, list, item, domain, title, wanted
    overlap: pd.DataFrame  # source, ratings or events, shared_users, shared_items
    correlation: pd.DataFrame | None
    calibration: pd.DataFrame  # model ("alone" or "together"), level, predicted, observed, count
    losses: pd.DataFrame  # model, step, loss
    files: tuple[str, ...] = ()
    date: datetime.date = field(default_factory=datetime.date.today)

    @property
    def verdict(self) -> str:
        """``"helps"``, ``"hurts"``, ``"mixed"`` or ``"no clear effect"``."""
        return verdict_of(self.answers["finding"])

    @property
    def summary(self) -> str:
        """The answer for lists and for ratings, a line each; then single domains' effects."""
        answers, table = self.answers, self.table
        whole = answers["source"] == self.overlap["source"].iloc[-1]
        of = table["metric"].map(lambda metric: MEASURES[metric].of)
        lines = [
            self._wording.answer(row, table[(table["source"] == row.source) & (of == row.of)])
            for row in answers[whole | answers["finding"].isin([HELPS, HURTS, MIXED])].itertuples()
        ]
        if "lists" not in set(answers["of"]):
            lines.append("Lists were not scored, for want of a recommend method or of any like.")
        return "\n".join(lines)

    def page(self) -> Page:
        words, target = self._wording, self.target or "the target"
        other = words.source(self.overlap["source"].iloc[-1])
        # Under any other finding, a high correlation would seem to contradict it.
        explains = ((self.answers["of"] == "ratings") & (self.answers["finding"] == HELPS)).any()
        trivial = {metric: measure.trivial for metric, measure in MEASURES.items()}
        files = f" from {', '.join(self.files)}" if self.files else ""
        return Page(
            f"Does the other data help {target}?",
            self.summary.splitlines(),
            [
                sections.examples(self.examples, target, other, words.users),
                sections.method(self.overlap, target, self.model, self.folds, self.tested_from),
                sections.gains(self.table, target, self.k, trivial, words.source),
                sections.statistics(self.table),
                sections.correlation(self.correlation if explains else None, self.target),
                *diagnostics(self.calibration, self.losses),
            ],
            self.verdict,
            f"Made on {self.date:%Y-%m-%d}{files}.",
            sections.key(set(self.answers["of"]), target, self.k),
        )

    def __repr__(self) -> str:
        table = self.table
        shown = table[["source", "group", "metric", "users", "alone", "together", "control"]].copy()
        shown["percent_gain"] = format_intervals(table, "percent", "+.1f")
        shown["p"], shown["effect"] = table["p"].map(format_p), table["effect"]
        figures = shown.to_string(index=False, float_format="{:.4f}".format)
        return f"Verdict: {self.verdict} ({self.model}).\n{self.summary}\n\n{figures}"

    @property
    def _wording(self) -> Wording:
        return Wording(self.target, self.overlap.columns[1], self.folds, len(self.overlap) > 1)
