"""The rule that turns the three arms' scores into findings, and the findings into a verdict."""

from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

import numpy as np
import pandas as pd

from xdcf.arrays import Mask
from xdcf.errors import DataError
from xdcf.evaluation.scoring import sign_of
from xdcf.evaluation.transfer.arms import Arm
from xdcf.evaluation.uncertainty import LEVEL, Arms, Bootstrap, Estimate, paired_sums

HELPS: Final = "helps"
HURTS: Final = "hurts"
MIXED: Final = "mixed"
NO_EFFECT: Final = "no clear effect"
NO_GAIN: Final = "no gain worth having"
TOO_LITTLE: Final = "too little data to tell"
TOGETHER: Final = "fit together"
APART: Final = "fit apart"
MORE_DATA: Final = "bring more data"
EVERYONE: Final = "all"
STRANGERS: Final = "strangers"
# The report is about users, so one who hides a thousand ratings must not speak for the group.
_MOST_WEIGHT: Final = 20
# Fewer cannot rule a gain out, even if none of them gains: 3 in 100 others still might.
_ENOUGH_USERS: Final = 100
# A gain for one group alone is worth having at this many times the size for everyone.
_GROUP_FACTOR: Final = 2


class Measure(NamedTuple):
    """What a metric judges, and two sizes of a change in it, in percent.

    They overlap, so that enough data always settles the matter one way or the other.
    """

    of: str
    trivial: float  # a change counts only if it is clearly larger than this
    worth_having: float  # a gain that is clearly smaller than this is not worth joining data for


# Matters of judgement: refitting with another seed moves RMSE by up to a few tenths of a percent
# and NDCG by a percent or two, and a good rating model beats plain biases by a few percent.
MEASURES: Final = {"ndcg": Measure("lists", 2, 5), "rmse": Measure("ratings", 0.5, 1)}


def judged(
    arms: Mapping[str, Arms], members: Mapping[str, Mask], shares: "pd.Series[float]", seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A ``TransferReport``'s table and answers, from each source's three arms."""
    parts = [
        ({"source": source, "group": group, "metric": metric}, sums)
        for source, three in arms.items()
        for metric in next(iter(three.values()))[0].values()
        for group, sums in _groups(paired_sums(three, metric), members[source])
    ]
    if not parts:
        raise DataError("No list can be scored: no tested user has a like or an event to find.")
    count = len(parts)
    claims = pd.DataFrame(keys | _claim(sums, keys["metric"], count, seed) for keys, sums in parts)
    claims["share"] = claims["group"].map(shares).fillna(0)
    # Backwards, so that all sources together come first, and lists before ratings.
    answers = [_answer(rows) for _, rows in claims.groupby(["source", "metric"], sort=False)][::-1]
    table = claims[claims["group"] != EVERYONE].drop(columns=["ceiling", "error"])
    return table.reset_index(drop=True), pd.DataFrame(answers)


def verdict_of(effects: Iterable[str]) -> str:
    found = set(effects) & {HELPS, HURTS, MIXED}
    return MIXED if len(found) > 1 else found.pop() if found else NO_EFFECT


def is_settled(answers: pd.DataFrame) -> bool:
    """Whether more folds are unlikely to change the verdict."""
    findings = answers["finding"]
    return verdict_of(findings) in (HELPS, HURTS) or bool((findings == NO_GAIN).all())


def _groups(sums: pd.DataFrame, members: Mask) -> list[tuple[Any, pd.DataFrame]]:
    """The members' rows by group and then all together, with each user's weight capped."""
    sums = sums[members[sums["user"]]].copy()
    weights, totals = sums["count"].clip(upper=_MOST_WEIGHT), list(map(int, Arm))
    sums[totals], sums["count"] = sums[totals].mul(weights / sums["count"], axis=0), weights
    own = sums.dropna(subset="group")  # the other rows score the strangers' list
    groups = [(STRANGERS, sums.drop(index=own.index)), *own.groupby("group", observed=True)]
    return [(name, rows) for name, rows in [*groups, (EVERYONE, own)] if len(rows)]


def _claim(sums: pd.DataFrame, metric: str, claims: int, seed: int) -> dict[str, Any]:
    """How one group fares. The intervals and ``p`` hold for all the ``claims`` together."""
    found, sign = Bootstrap(sums, metric, seed), sign_of(metric)
    alone = found.values[Arm.ALONE]

    def lead(arm: Arm, over: Arm) -> Estimate:
        gap, base = found.difference(arm, over), found.values[over]
        possible = (-base, 1 - base) if sign > 0 else (-np.inf, base)
        return Estimate.of(sign * gap.value, gap.error, gap.freedom, claims).within(*possible)

    gain, control = lead(Arm.TOGETHER, Arm.ALONE), lead(Arm.CONTROL, Arm.ALONE)
    over_control = lead(Arm.TOGETHER, Arm.CONTROL)
    excess = max(abs(gain.value) - MEASURES[metric].trivial / 100 * alone, 0)
    p = Estimate.of(excess, gain.error, gain.freedom, claims).p
    if gain.value > 0:
        p = np.maximum(p, over_control.p if over_control.value > 0 else 1)
    percent = 100 / alone if alone > 0 else np.nan
    return {
        "users": found.users,
        **dict(zip(["alone", "together", "control"], found.values, strict=True)),
        **dict(zip(["gain", "low", "high"], gain, strict=False)),
        **dict(zip(["control_gain", "control_low", "control_high"], control, strict=False)),
        "percent": gain.value * percent,
        "percent_low": gain.low * percent,
        "percent_high": gain.high * percent,
        "p": p,
        "effect": (HELPS if gain.value > 0 else HURTS) if p < LEVEL else NO_EFFECT,
        # The most that the link could be worth: a clear gain may be the control's too.
        "ceiling": (min(gain.high, over_control.high) if gain.low > 0 else gain.high) * percent,
        "error": gain.error * percent,
    }


def _answer(claims: pd.DataFrame) -> dict[str, Any]:
    """One source's finding on one metric. The last of the ``claims`` is about everyone."""
    overall = claims.iloc[-1]
    measure, finding, more_data = MEASURES[overall["metric"]], verdict_of(claims["effect"]), np.nan
    if finding == NO_EFFECT:
        more_data = _data_needed(claims, measure)
        finding, more_data = (NO_GAIN, np.nan) if more_data == 0 else (TOO_LITTLE, more_data)
    shares = claims["share"][claims["percent"].notna()]
    expected = (shares * claims["percent"]).sum() / shares.sum() if shares.any() else np.nan
    actions = {HELPS: TOGETHER, MIXED: TOGETHER if expected > 0 else APART, TOO_LITTLE: MORE_DATA}
    return {
        "source": overall["source"],
        "of": measure.of,
        "finding": finding,
        "action": actions.get(finding, APART),
        **overall[["percent", "percent_low", "percent_high", "users", "alone", "together"]],
        "more_data": more_data,
        "expected_percent": expected,
    }


def _data_needed(claims: pd.DataFrame, measure: Measure) -> float:
    """How many times the data would settle these claims; 0 if they rule a worthwhile gain out.

    An interval narrows with the root of the data, until it clears one of the two sizes.
    """
    is_group, too_few = claims["group"] != EVERYONE, claims["users"] < _ENOUGH_USERS
    worth = np.where(is_group, _GROUP_FACTOR, 1) * measure.worth_having
    unsettled = ~(claims["ceiling"] < worth) | too_few
    # An unclear estimate is partly noise, so expect one that is a standard error nearer 0.
    percent = claims["percent"]
    expected = np.sign(percent) * (percent.abs() - claims["error"]).clip(lower=0)
    room = np.maximum(expected - measure.trivial, worth - expected)
    # The next estimate will be noisy too, so leave it two standard errors to spare.
    narrowing = (claims["percent_high"] - percent + 2 * claims["error"]) / room
    needed = np.maximum(narrowing**2, _ENOUGH_USERS / claims["users"])
    return np.max(needed[unsettled & ~(is_group & too_few)].to_numpy(), initial=0)
