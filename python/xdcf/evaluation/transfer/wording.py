"""The transfer report's answers in plain words."""

import math
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf.errors import option
from xdcf.evaluation.transfer.sources import ALL, INTERACTIONS, OUTSIDE
from xdcf.evaluation.transfer.thinning import MOST_FOLDS
from xdcf.evaluation.transfer.verdict import (
    HELPS,
    HURTS,
    MEASURES,
    MIXED,
    NO_EFFECT,
    NO_GAIN,
    TOO_LITTLE,
)

_COUNTS: Final = {"0": "no", "1-5": "1 to 5", "6-20": "6 to 20", "21+": "more than 20"}
_NAMES: Final = {ALL: "all the other domains", OUTSIDE: "the source", INTERACTIONS: "interactions"}
_CHANGES: Final = {"lists": ("better", "worse"), "ratings": ("more accurate", "less accurate")}


@dataclass(frozen=True)
class Wording:
    """Sentences about one target, whose rows are called ``unit``."""

    target: str
    unit: str
    folds: int
    several_sources: bool

    def source(self, name: str) -> str:
        return name if name == ALL and not self.several_sources else _NAMES.get(name, name)

    def users(self, group: str) -> str:
        if self.unit == "ratings":
            return f"users with {_COUNTS[group]} {self.target or 'target'} ratings"
        return f"users with {_COUNTS[group]} items in {self.target or 'the target'}"

    def answer(self, answer: Any, groups: pd.DataFrame) -> str:
        """One row of a report's ``answers``, whose ``groups`` are rows of its table."""
        source, of = self.source(answer.source), answer.of
        trivial, worth = next(each[1:] for each in MEASURES.values() if each.of == of)
        subject = "Lists" if of == "lists" else "Predicted ratings"
        overall = f"{_change(answer, of)} over all the users tested{_range(answer)}"
        clear = [
            f"{_change(row, of)} for {self.users(str(row.group))}"
            for row in groups[groups["effect"] != NO_EFFECT].itertuples()
        ]
        finding = f"adding {source} {answer.finding}"
        if answer.percent_low > 0 or answer.percent_high < 0 or not clear:
            facts = f"They are {'; '.join([*clear, overall])}."
        else:
            facts = f"They are {'; '.join(clear)}."
            facts += " Other users see no clear change." * (len(clear) < len(groups))
        if answer.finding == HELPS:
            advice = "Fit together."
        elif answer.finding == HURTS:
            advice = "Fit apart."
        elif answer.finding == MIXED:
            finding = f"adding {source} helps some users and hurts others"
            advice = "Fit together for the users who gain, and apart for those who lose."
        elif answer.finding == NO_GAIN:
            finding, advice = f"{NO_GAIN} from adding {source}", "Fit apart."
            if answer.percent_high < worth:
                facts += f" It would take a gain of {worth:g}% to be worth the trouble."
        else:
            finding, advice = f"{TOO_LITTLE} whether adding {source} helps", self._more(answer)
            facts = f"They seem {overall}."
        if answer.finding in (NO_GAIN, TOO_LITTLE) and (groups["percent_low"] > trivial).any():
            facts += " The gain is not clearly more than shuffled data (other people's) would give."
        return f"{subject}: {finding}. {facts} {advice}"

    def _more(self, answer: Any) -> str:
        if not np.isfinite(answer.more_data):
            return f"Bring more data: some hundreds of users ({answer.users:,} were tested)."
        needed = answer.more_data * self.folds / MOST_FOLDS
        if needed <= 1 and self.folds < MOST_FOLDS:
            return f"Bring more data: {option('folds', MOST_FOLDS)} tests more, and may be enough."
        times = _rounded_up(max(needed, 2))
        return (
            f"Bring more data: about {times:,} times as many users ({answer.users:,} were tested)."
        )


def _change(row: Any, of: str) -> str:
    better, worse = _CHANGES[of]
    if np.isnan(row.percent):  # the lists found nothing without the source
        return better if row.together > 0 else "no different"
    if abs(row.percent) < 0.05:
        return "no different"
    return f"{_percent(abs(row.percent))} {better if row.percent > 0 else worse}"


def _range(row: Any) -> str:
    if not row.percent_high - row.percent_low > 0.05:
        return ""
    ends = (("−" if x < 0 else "+") + _percent(abs(x)) for x in (row.percent_low, row.percent_high))
    return " (likely between {} and {})".format(*ends)


def _percent(size: float) -> str:
    return f"{size:.1f}%" if size < 10 else f"{size:,.0f}%"


def _rounded_up(value: float) -> int:
    """To one significant figure."""
    step = 10 ** math.floor(math.log10(value))
    return int(math.ceil(value / step) * step)
