"""Does the other data help, and whom?"""

from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf import models
from xdcf.arrays import Codes, Mask
from xdcf.data.ratings import Ratings
from xdcf.data.reading.api import read
from xdcf.data.split import Split
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.contenders import prepared
from xdcf.evaluation.evidence import GROUPS, Evidence, calibration_of, losses_of
from xdcf.evaluation.pool import pool
from xdcf.evaluation.thinning import HANDS, thinned, unlinked
from xdcf.evaluation.trial import Outcome, Scoring, sign_of, trial
from xdcf.evaluation.uncertainty import FEWEST_USERS
from xdcf.evaluation.verdict import TransferReport, with_effects
from xdcf.models.base import Model
from xdcf.models.settings import Rule
from xdcf.runtime import progress

_FEWEST_USERS: Final = HANDS
# The report is about users, so one who hides a thousand ratings must not speak for the group.
_MOST_WEIGHT: Final = 20
_ALONE, _TOGETHER, _CONTROL = range(3)


@dataclass(frozen=True)
class _Source:
    """Data that may help: other domains of the same ratings, or else the model's ``source``."""

    name: str
    domains: tuple[str, ...] = ()
    outside: Any = None


@dataclass(frozen=True)
class _Plan:
    model: Any
    target: str
    sources: list[_Source]
    splits: list[Split]
    scoring: Scoring
    seed: int


def transfer_report(
    ratings: Any,
    target: str | None = None,
    *,
    source: Any = None,
    model: Any = None,
    k: int = 10,
    folds: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    client: Any = None,
) -> TransferReport:
    """Fit on the target alone, with each other domain, and with all, and say who gains.

    Target ratings of shared users are hidden to make groups with 0, 1–5, 6–20 and more. A gain
    counts only if it also beats a control, in which the link between the domains is broken.

    ``source`` gives ratings that share nothing with the target, for the model's own ``source``.
    ``model`` is ``BayesCF`` by default, or any object with ``fit`` and ``predict`` over DataFrames.
    ``folds`` (2 to 10) follows the size of the data; more folds test more users, and
    fewer than 5 can miss a large gain.
    """
    Rule(int, low=2, high=HANDS, optional=True).check("folds", folds)
    Rule(int, high=2**31).check("seed", seed)
    ratings, model = read(ratings), prepared(models.BayesCF() if model is None else model)
    if source is None and len(ratings.domains) == 1 and isinstance(model, Model):
        source = model.get_params().get("source")
    target = _target(ratings, target, source)
    if source is not None:
        ratings, sources = ratings.select([target]), [_outside(model, source)]
        overlap = [(sources[0].name, len(sources[0].outside), 0, 0)]
    else:
        sources, overlap = _other_domains(ratings, target)

    code = ratings.index.domain_code(target)
    members = {each.name: _members(ratings, code, each) for each in sources}
    tested = np.any(list(members.values()), axis=0)
    if tested.sum() < _FEWEST_USERS:
        who = "shared users" if source is None and ratings.index.shared == "users" else "users"
        raise DataError(
            f"Too few {who} to test transfer: {tested.sum() or 'no'} {who} rate in the target, "
            f"and it takes {_FEWEST_USERS}. For domains that share nothing, pass the other one as "
            'source=, or read them with shared="none".'
        )
    rows = int(np.count_nonzero(ratings.domain == code))
    folds = folds or (HANDS if rows < 20_000 else 5)
    splits = thinned(ratings, code, tested, folds, seed)
    metrics = ["rmse", "ndcg"] if hasattr(model, "recommend") else ["rmse"]
    domain = target if ratings.index.has_domains else None
    plan = _Plan(
        model, target, sources, splits, Scoring.of([model], ratings, metrics, k, domain), seed
    )

    arms = [(0, _ALONE)] + [
        (at, arm) for at in range(len(sources)) for arm in (_TOGETHER, _CONTROL)
    ]
    tasks = [(*arm, fold) for arm in arms for fold in range(folds)]
    size = rows * len(tasks) + 2 * folds * sum(each[1] for each in overlap)
    with pool(_run, plan, fits=len(tasks), rows=size, jobs=jobs, client=client) as runner:
        done = list(progress(runner(tasks), "Testing transfer", len(tasks)))
    alone, *rest = (done[first : first + folds] for first in range(0, len(done), folds))

    table = [
        row
        for each, together, control in zip(sources, rest[::2], rest[1::2], strict=True)
        for metric in metrics
        for row in _gains([alone, together, control], metric, each.name, members[each.name], seed)
    ]
    shown = {"alone": alone, "together": rest[-2]}
    correlations = [each.correlation for each in rest[-2] if each.correlation is not None]
    return TransferReport(
        target=target,
        model=type(model).__name__,
        k=k,
        table=with_effects(pd.DataFrame(table)),
        overlap=pd.DataFrame(
            overlap, columns=["source", "ratings", "shared_users", "shared_items"]
        ),
        correlation=sum(correlations[1:], correlations[0]) / folds if correlations else None,
        calibration=calibration_of(shown),
        losses=losses_of(shown),
    )


def _target(ratings: Ratings, target: str | None, source: Any) -> str:
    if len(ratings.domains) == 1 and source is None:
        raise DataError(
            "These ratings have one domain, so there is no other data to test. Join domains with "
            "xdcf.combine, or pass ratings that share nothing as source=."
        )
    if len(ratings.domains) == 1 and (target is None or not ratings.index.has_domains):
        return ratings.domains[0]
    if target is None:
        names = ", ".join(map(repr, ratings.domains[:12]))
        raise SettingError(f"Say which domain should gain, with target=. The domains are {names}.")
    return ratings.domains[ratings.index.domain_code(target)]


def _outside(model: Any, source: Any) -> _Source:
    if not (isinstance(model, Model) and "source" in model.get_params()):
        raise SettingError(
            f"{type(model).__name__} takes no source. BayesCF, TLMPM and CBT do; or join the data "
            'as a domain, with xdcf.combine(..., shared="none").'
        )
    if isinstance(source, Model):
        raise SettingError("source= must be ratings, not a model: the control shuffles them.")
    return _Source("source", outside=read(source))


def _other_domains(ratings: Ratings, target: str) -> tuple[list[_Source], list[tuple[Any, ...]]]:
    others = tuple(name for name in ratings.domains if name != target)
    sources = [_Source(name, (name,)) for name in others]
    if len(others) > 1:
        sources.append(_Source("all" if "all" not in others else " + ".join(others), others))
    overlap, own = [], ratings.domain == ratings.index.domain_code(target)
    for each in sources:
        rows = _rows_of(ratings, each)
        users, items = (_in_both(codes, own, rows).sum() for codes in ratings.pairs[:2])
        overlap.append((each.name, rows.sum(), users, items))
    # A domain that hardly touches the target can show nothing by itself, and is left to "all".
    linked = [row[2] + row[3] >= FEWEST_USERS or ratings.index.shared == "none" for row in overlap]
    kept = [each for each, link in zip(sources[:-1], linked, strict=False) if link]
    return [*kept, sources[-1]], overlap


def _rows_of(ratings: Ratings, source: _Source) -> Mask:
    return np.isin(ratings.domain, [ratings.index.domain_code(name) for name in source.domains])


def _in_both(codes: Codes, rows: Mask, other_rows: Mask) -> Mask:
    size = codes.max() + 1
    return (np.bincount(codes[rows], minlength=size) > 0) & (
        np.bincount(codes[other_rows], minlength=size) > 0
    )


def _members(ratings: Ratings, target: int, source: _Source) -> Mask:
    """The users whom this source could help: where only users are shared, those who are in it."""
    own = ratings.domain == target
    through_users = source.outside is None and ratings.index.shared == "users"
    return _in_both(ratings.user, own, _rows_of(ratings, source) if through_users else own)


def _run(plan: _Plan, task: tuple[int, int, int], threads: int) -> Outcome:
    place, arm, fold = task
    source, split, model, seed = (
        plan.sources[place],
        plan.splits[fold],
        plan.model,
        plan.seed + fold,
    )
    domains = [plan.target, *(() if arm == _ALONE else source.domains)]
    if source.outside is not None:
        outside = source.outside
        if arm == _CONTROL:
            outside = unlinked(outside, np.ones(len(outside), bool), seed)
        model = model.clone().set_params(source=outside)
        if arm == _ALONE:
            model = _without_source(model)
    elif arm == _CONTROL:
        split = replace(
            split, ratings=unlinked(split.ratings, _rows_of(split.ratings, source), seed)
        )
    return trial(model, split, plan.scoring, fold, threads, domains)


def _without_source(model: Model[Any]) -> Model[Any]:
    settings = model.get_params()
    del settings["source"]
    return (models.CFMPM if isinstance(model, models.TLMPM) else type(model))(**settings)


def _gains(
    arms: list[list[Outcome]], metric: str, source: str, members: Mask, seed: int
) -> list[dict[str, Any]]:
    evidence, rows = Evidence.of(arms, metric), []
    evidence = evidence.take(members[evidence.rows["user"]]).capped(_MOST_WEIGHT)
    for group in GROUPS:
        part = evidence.take(evidence.rows["group"] == group)
        if not len(part):
            continue
        found, by_fold = part.resampled(seed), part.by("run").to_numpy()
        real, false, lead = (
            found.difference(*(pair if sign_of(metric) > 0 else pair[::-1]), by_fold)
            for pair in [(_TOGETHER, _ALONE), (_CONTROL, _ALONE), (_TOGETHER, _CONTROL)]
        )
        p = real.p if real.value <= 0 else np.maximum(real.p, lead.p if lead.value > 0 else 1)
        rows.append(
            {"source": source, "group": group, "metric": metric, "users": found.users}
            | dict(zip(["alone", "together", "control"], found.values, strict=True))
            | dict(zip(["gain", "low", "high"], real, strict=False))
            | dict(zip(["control_gain", "control_low", "control_high"], false, strict=False))
            | {"p": p}
        )
    return rows
