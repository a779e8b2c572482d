"""What the transfer report found, in plain words and as a page."""

import datetime
import math
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf.evaluation.comparison import diagnostic_sections
from xdcf.evaluation.transfer import verdict as rule
from xdcf.evaluation.transfer.arms import ALL, INTERACTIONS, MOST_FOLDS, OUTSIDE
from xdcf.evaluation.transfer.verdict import HELPS, HURTS, MEASURES, MIXED, NO_GAIN, TOO_LITTLE
from xdcf.messages import ByInterface, Message, Option, joined
from xdcf.report import plots
from xdcf.report.page import Displayable, Page, Plot, Section, format_intervals, format_p

_WORDS: Final = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_COUNTS: Final = {"0": "no", "1-5": "1 to 5", "6-20": "6 to 20", "21+": "more than 20"}
_NAMES: Final = {ALL: "all the other domains", OUTSIDE: "the source", INTERACTIONS: "interactions"}
_SUBJECTS: Final = {"ndcg": "Lists", "rmse": "Predicted ratings"}
_CHANGES: Final = {"lists": ("better", "worse"), "ratings": ("more accurate", "less accurate")}
# With a smaller share of the target's items matched, a better catalogue is the first thing to try.
_FEW_MATCHES: Final = 0.2
_CATALOGUES: Final = " for both, with titles or a shared code such as a GTIN, and ask again."


@dataclass(frozen=True, eq=False, repr=False)
class TransferReport(Displayable):
    """What ``transfer_report`` found. A gain is positive whether the metric rises or falls.

    The 95% of the intervals, and each ``p``, hold for all the rows together.

    Attributes:
        answers: A row for each source, ``of`` lists and of ratings: the ``finding``, the
            ``action``, the gain over all tested users in ``percent`` with its interval,
            ``expected_percent``, the groups' gains weighted by their ``share``, and ``more_data``,
            how many times as many tested users would settle an open question.
        table: A row for each source, group of users and metric. ``alone``, ``together`` and
            ``control`` are the three arms' values. ``gain`` is how much better ``together`` is
            than ``alone``, from ``low`` to ``high``, and also in ``percent``. ``p`` asks that the
            change be more than trivial, and that a gain beat the control too. ``share`` is
            the group's part of the target's real choices.
        examples: A few users' ``history``, and their lists ``alone`` and ``together``.
        overlap: What each source shares with the target; for shops, its ``matched_items`` too.
        strangers: The group of users whom no domain knows: ``"strangers"``, or else ``"0"``.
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
    strangers: str
    items: int  # of the target
    options: tuple[Option, ...]  # those that a fit together takes
    files: tuple[str, ...]
    date: datetime.date = field(default_factory=datetime.date.today)

    @property
    def verdict(self) -> str:
        """``"helps"``, ``"hurts"``, ``"mixed"`` or ``"no clear effect"``."""
        return rule.verdict_of(self.answers["finding"])

    @property
    def summary(self) -> str:
        """The answer for lists and for ratings, single domains' effects, and what to do."""
        return joined("\n", self._summary_lines())

    def _summary_lines(self) -> list[str]:
        answers = self.answers
        is_whole = answers["source"] == self.overlap["source"].iloc[-1]
        shown = answers[is_whole | answers["finding"].isin([HELPS, HURTS, MIXED])]
        lines = [self._answer(row) for row in shown.itertuples()]
        if "lists" not in set(answers["of"]):
            lines.append("Lists were not scored, for want of a recommend method or of any like.")
        fits = {of: self._best_fit(of) for of in answers["of"]}
        if len(set(fits.values())) == 1:
            return [*lines, Message("Next: ", fits.popitem()[1]), *self._better_link()]
        return [*lines, *(Message(f"For {of}: ", fits[of]) for of in fits), *self._better_link()]

    def _best_fit(self, of: str) -> str:
        """With all the sources, unless one is clearly better. An open question gets a best bet."""
        answers, whole = self.answers[self.answers["of"] == of], self.overlap["source"].iloc[-1]
        is_whole, action = answers["source"] == whole, answers["action"]
        trivial = next(measure.trivial for measure in MEASURES.values() if measure.of == of)
        likely = is_whole & (action == rule.MORE_DATA) & (answers["expected_percent"] > trivial)
        merits = answers["percent"].where(is_whole, answers["percent_low"]).fillna(np.inf)
        merits = merits.set_axis(answers["source"]).loc[list(likely | (action == rule.TOGETHER))]
        fit = ByInterface(f"fit {self.model} on ", f"run xdcf fit --model {self.model} on ")
        target, options = self.target or "the target", joined(" and ", map(Message, self.options))
        if merits.empty:
            return Message(fit, f"the rows of {target} alone.")
        if self.options[0].name != "shared":
            return Message(fit, f"{target}, with ", options, ".")
        data = f"{target} and {self._source(str(merits.idxmax()))}, with "
        return Message(fit, data, options, ". Ask it for ", Option("domain", target), ".")

    def _better_link(self) -> list[str]:
        """What else shops that share no ID can try."""
        whole, give = self.overlap.iloc[-1], Message("Give ", Option("item_features"), _CATALOGUES)
        if (matched := whole.get("matched_items", np.inf)) < _FEW_MATCHES * self.items:
            count = f"Only {matched:,}" if matched else "None"
            facts = f"{count} of {self.target}'s {self.items:,} items have a match. "
            return [Message(facts, give)]
        if whole["source"] != OUTSIDE or self.verdict == HELPS:
            return []
        return [Message("Or read the two as domains, with ", Option("shared", "none"), ". ", give)]

    def page(self) -> Page:
        target, table, moment = self.target or "the target", self._shown_table, self.tested_from
        values = {"target": target, "model": self.model, "folds": self.folds}
        values["test"] = f"what they did from {moment} on" if moment else "what was hidden"
        measures = [text for x, text in _WORDS["measures"].items() if x in set(table["metric"])]
        values["measures"] = " ".join(measures).format(k=self.k)
        figures = ["users", "alone", "together", "control", "gain", "percent_gain", "p"]
        parts: dict[str, Any] = {
            "examples": {"cards": list(self._cards())},
            "method": {"table": self.overlap},
            "gains": {"plots": list(self._gain_plots(table, target))},
            "statistics": {"table": table[["source", "group", "metric", "effect", *figures]]},
            "correlation": {"plots": self._correlation_plots()},
        }
        sections = [
            Section(words["title"], words["caption"].format(**values), **parts[name])
            for name, words in _WORDS["sections"].items()
        ]
        sections += diagnostic_sections(self.calibration, self.losses)
        title = f"Does the other data help {target}?"
        files = f" from {', '.join(self.files)}" if self.files else ""
        byline = f"Made on {self.date:%Y-%m-%d}{files}."
        terms = {"fits", *self.answers["of"], "range"}
        key = " ".join(text for term, text in _WORDS["key"].items() if term in terms)
        key = key.format(target=target, k=self.k)
        return Page(title, self._summary_lines(), sections, self.verdict, byline, key)

    def _cards(self) -> Iterator[Any]:
        other = self._source(self.overlap["source"].iloc[-1])
        for (user, group), rows in self.examples.groupby(["user", "group"], sort=False):
            past = rows[rows["list"] == "history"]
            named = past["title"] + (" (" + past["domain"] + ")").where(past["domain"] != "", "")
            lists = {"From their history": [(name, False) for name in list(named) or ["Nothing"]]}
            for name, heading in [("alone", f"Without {other}"), ("together", f"With {other}")]:
                listed = rows[rows["list"] == name]
                lists[heading] = list(zip(listed["title"], listed["wanted"], strict=True))
            yield f"User {user}, one of the {self._users(str(group))}", lists

    def _gain_plots(self, table: pd.DataFrame, target: str) -> Iterator[Plot]:
        *single, whole = table["source"].unique()
        for source, (metric, measure) in product([whole, *single], MEASURES.items()):
            rows = table[(table["source"] == source) & (table["metric"] == metric)]
            if len(rows := rows[rows["alone"] > 0]):
                arms = pd.concat([_in_percent(rows, "real"), _in_percent(rows, "control")])
                title = f"{_SUBJECTS[metric]}, adding {self._source(source)}"
                labels = "gain in percent", f"items in {target}"
                yield plots.intervals(title, arms, "group", "arm", labels, measure.trivial)

    def _correlation_plots(self) -> list[Plot]:
        # Under any other finding, a high correlation would seem to contradict it.
        explains = ((self.answers["of"] == "ratings") & (self.answers["finding"] == HELPS)).any()
        if not explains or (cells := self.correlation) is None or len(cells) < 2:
            return []
        if self.target in cells and len(cells) > plots.MOST_ROWS:
            nearest = cells[self.target].abs().nlargest(plots.MOST_ROWS).index
            cells = cells.loc[nearest, nearest]
        return [plots.grid("Correlation between domains", cells, "{:.2f}", -1, 1)]

    def __repr__(self) -> str:
        columns = ["source", "group", "metric", "users", "alone", "together", "control"]
        shown = self._shown_table[[*columns, "percent_gain", "p", "effect"]]
        shown = shown.assign(p=shown["p"].map(format_p))
        figures = shown.to_string(index=False, float_format="{:.4f}".format)
        return Message(f"Verdict: {self.verdict} ({self.model}).\n", self.summary, f"\n\n{figures}")

    @property
    def _shown_table(self) -> pd.DataFrame:
        table = self.table.replace({"group": {self.strangers: rule.STRANGERS}})
        return table.assign(percent_gain=format_intervals(table, "percent", "+.1f"))

    def _source(self, name: str) -> str:
        return name if name == ALL and len(self.overlap) == 1 else _NAMES.get(name, name)

    def _users(self, group: str) -> str:
        if group == self.strangers:
            return rule.STRANGERS
        if "ratings" in self.overlap:
            return f"users with {_COUNTS[group]} {self.target or 'target'} ratings"
        return f"users with {_COUNTS[group]} items in {self.target or 'the target'}"

    def _answer(self, answer: Any) -> str:
        """One row of ``answers``, as its finding, the facts and the advice."""
        source, of, table = self._source(answer.source), answer.of, self.table
        metric = next(name for name, measure in MEASURES.items() if measure.of == of)
        groups = table[(table["source"] == answer.source) & (table["metric"] == metric)]
        overall = f"{_change(answer, of)} over all the users tested{_range(answer)}"
        changed = groups[groups["effect"] != rule.NO_EFFECT].itertuples()
        clear = [f"{_change(row, of)} for {self._users(str(row.group))}" for row in changed]
        if answer.percent_low > 0 or answer.percent_high < 0 or not clear:
            facts = f"They are {'; '.join([*clear, overall])}."
        else:
            facts = f"They are {'; '.join(clear)}."
            facts += " Other users see no clear change." * (len(clear) < len(groups))
        finding, advice = f"adding {source} {answer.finding}", f"{answer.action.capitalize()}."
        if answer.finding == MIXED:
            finding = f"adding {source} helps some users and hurts others"
            expected = answer._replace(percent=answer.expected_percent)
            facts += f" For your real mix of users, expect them to be {_change(expected, of)}."
        elif answer.finding == NO_GAIN:
            finding = f"{NO_GAIN} from adding {source}"
            if answer.percent_high < (worth := MEASURES[metric].worth_having):
                facts += f" It would take a gain of {worth:g}% to be worth the trouble."
        elif answer.finding == TOO_LITTLE:
            finding, facts = f"{TOO_LITTLE} whether adding {source} helps", f"They seem {overall}."
            advice = self._more_data(answer)
        some_gain = (groups["percent_low"] > MEASURES[metric].trivial).any()
        if some_gain and answer.finding in (NO_GAIN, TOO_LITTLE):
            facts += " The gain is not clearly more than shuffled data (other people's) would give."
        return Message(f"{_SUBJECTS[metric]}: {finding}. {facts} ", advice)

    def _more_data(self, answer: Any) -> str:
        needed, tested = answer.more_data * self.folds / MOST_FOLDS, f"{answer.users:,} were tested"
        if not np.isfinite(needed):
            return f"Ask again with some hundreds of users ({tested})."
        if self.folds < MOST_FOLDS:  # few folds also overstate the need for users
            hope = "may be enough." if needed <= 1 else "tests more users."
            return Message("Ask again with ", Option("folds", MOST_FOLDS), f", which {hope}")
        if (times := math.ceil(max(needed, 2))) > 10:  # no shop can wait for that
            return f"Only far more users could settle it ({tested}), so go by this estimate."
        return f"Ask again with about {times} times as many users ({tested})."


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


def _in_percent(rows: pd.DataFrame, arm: str) -> pd.DataFrame:
    prefix = "control_" if arm == "control" else ""
    ends = rows[[f"{prefix}gain", f"{prefix}low", f"{prefix}high"]].div(rows["alone"], axis=0) * 100
    return ends.set_axis(["value", "low", "high"], axis=1).assign(group=rows["group"], arm=arm)
