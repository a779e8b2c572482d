"""Running the transfer report: every arm on every fold."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf import models
from xdcf.constraints import Constraint
from xdcf.data.events import Events
from xdcf.data.reading.api import read, read_ratings_or_events
from xdcf.data.reading.source import as_sources
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.comparison import diagnostics_of
from xdcf.evaluation.harness import Harness, Outcome
from xdcf.evaluation.list_scoring import list_sums
from xdcf.evaluation.models_compared import Compared, OwnModel, checked, name_of
from xdcf.evaluation.pool import pool
from xdcf.evaluation.scoring import Scoring, has_rating, in_domain
from xdcf.evaluation.side_data import cut_side, read_side
from xdcf.evaluation.splitting import holds_ratings, moment_of
from xdcf.evaluation.transfer import arms
from xdcf.evaluation.transfer.arms import MOST_FOLDS, OUTSIDE, Arm, Auxiliary, group_shares, thinned
from xdcf.evaluation.transfer.examples import example_lists, examples_of
from xdcf.evaluation.transfer.result import TransferReport
from xdcf.evaluation.transfer.verdict import STRANGERS, is_settled, judged
from xdcf.evaluation.uncertainty import FEWEST_USERS
from xdcf.messages import ByInterface, Option, listed
from xdcf.models.base import Model
from xdcf.runtime import progress

# Fewer folds say too little about the variance between fits.
_FIRST_FOLDS: Final = 5
# A target with fewer rows is quick to fit, and needs every user that it has.
_SMALL_TARGET: Final = 20_000
# Each source that is tested by itself costs two more fits in every fold.
_MOST_SINGLES: Final = 5


def transfer_report(
    ratings: Any,
    target: str | None = None,
    *,
    source: Any = None,
    model: Any = None,
    k: int = 10,
    exclude_seen: bool = True,
    interactions: Any = None,
    item_features: Any = None,
    user_features: Any = None,
    folds: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    client: Any = None,
) -> TransferReport:
    """Fit on the target alone, with the largest other domains, and with all, and say what to do.

    The domains may share users, items, or nothing but descriptions. Target rows are hidden, to
    make groups with 0, 1–5, 6–20 and more items, and strangers are tested too. Dated events are
    tested on the future. A gain counts only if it is clearly more than trivial, and also beats a
    control in which the link between the domains is broken.

    Args:
        ratings: Ratings or events, or anything that ``read`` or ``read_events`` takes.
        target: The domain that should gain.
        source: Ratings that share nothing with the target, for the model's own ``source``.
        model: One of xdcf's, or your own as in ``compare``. By default ``BayesCF`` if the target
            is ratings, and else ``Ranker``.
        k: The length of a list.
        interactions: As in ``fit``. Each arm gets those of its domains, cut as its rows are. With
            no other domain, they are the data that may help.
        item_features, user_features: As in ``fit``. The catalogue links shops that share no ID, and
            a column of titles names the page's items.
        folds: From 2 to 10; more test more users. By default 5, and 5 more if the target is small
            or the verdict still open.
        seed: Fixes the folds, the fits and the intervals.
        exclude_seen, jobs, client: As in ``compare``.
    """
    Constraint(int, low=2, high=MOST_FOLDS, optional=True).check("folds", folds)
    Constraint(int, high=2**31).check("seed", seed)
    data, model = read_ratings_or_events(ratings), None if model is None else checked(model)
    side = read_side(data.index, interactions, item_features, user_features)
    if source is None and len(data.domains) == 1 and isinstance(model, Model):
        source = model.get_params().get("source")
    target = _target(data, target, source is not None or interactions is not None)
    unit = "ratings" if holds_ratings(data, target) else "events"
    model = model or (models.BayesCF() if unit == "ratings" else models.Ranker())
    if source is None:
        every = arms.sources_within(data, side["interactions"], target)
    else:
        data, outside = data.select([target]), _outside(model, source)
        everyone = np.ones(len(data.index.users), bool)
        every = [Auxiliary(OUTSIDE, everyone, len(outside), outside=outside)]
    sizes = [(each.name, each.rows, each.shared_users, each.shared_items) for each in every]
    overlap = pd.DataFrame(sizes, columns=["source", unit, "shared_users", "shared_items"])
    if data.index.shared == "none" and every[-1].domains:
        overlap["matched_items"] = arms.matched_items(data, side, target, every)
    # A domain that hardly touches the target can show nothing alone. The last source holds it too.
    fewest = 0 if data.index.shared == "none" else FEWEST_USERS
    singles = [each for each in every[:-1] if each.shared_users + each.shared_items >= fewest]
    sources = [*sorted(singles, key=lambda each: -each.rows)[:_MOST_SINGLES], every[-1]]

    splits, in_target = thinned(data, target, every[-1], seed), in_domain(data, target)
    rates = model.abilities.predicts and has_rating(data)[in_target].any()
    metrics = ["rmse"] if rates else []
    metrics += ["ndcg"] if model.abilities.recommends or not rates else []
    scoring = Scoring.of([model], data, metrics, target, [k], exclude_seen=exclude_seen)
    harnesses = [Harness(split, scoring, side) for split in splits]
    # Unless something else is known of them, the users with no target rows are strangers already.
    in_others = data.index.users.shared and len(data.domains) > 1
    strangers = STRANGERS if in_others or side["interactions"] or side["user_features"] else "0"
    shares = group_shares(data, target, every[-1].members, strangers)
    experiment = _Experiment(model, target, sources, harnesses, overlap, shares, strangers, seed)

    # Each fold's outcome, by the source's place and the arm. One fit alone serves every source.
    outcomes: dict[tuple[int, Arm], list[Outcome]] = {(0, Arm.ALONE): []}
    outcomes |= {(at, arm): [] for at in range(len(sources)) for arm in (Arm.TOGETHER, Arm.CONTROL)}
    is_staged = folds is None and in_target.sum() >= _SMALL_TARGET
    stages = [_FIRST_FOLDS, MOST_FOLDS] if is_staged else [folds or MOST_FOLDS]
    fits = len(outcomes) * stages[0]
    with pool(experiment.run, fits=fits, rows=len(data) * fits, jobs=jobs, client=client) as runner:
        for stage in stages:
            tasks = [(*key, fold) for key in outcomes for fold in range(len(outcomes[key]), stage)]
            done = progress(runner(tasks), "Testing transfer", len(tasks))
            for outcome, (at, arm, _) in zip(done, tasks, strict=True):
                outcomes[at, arm].append(outcome)
            report = experiment.report(outcomes)
            if is_settled(report.answers):
                break
    others = _file_names(source, interactions, item_features, user_features)
    options = [Option("shared", data.index.shared)] if every[-1].domains else []
    options += [Option(x) for x, part in (side | {"source": source}).items() if part is not None]
    items = len(pd.unique(data.item[in_target]))
    return replace(report, files=(*data.sources, *others), items=items, options=tuple(options))


@dataclass(frozen=True)
class _Experiment:
    model: Compared
    target: str
    sources: list[Auxiliary]
    folds: list[Harness]
    overlap: pd.DataFrame
    shares: "pd.Series[float]"
    strangers: str  # their group
    seed: int

    def run(self, task: tuple[int, Arm, int], threads: int) -> Outcome:
        """Fit one arm of one source in one fold. The first fold keeps some lists to show."""
        place, arm, fold = task
        harness, source, seed = self.folds[fold], self.sources[place], self.seed + fold
        train, side = harness.split.train, cut_side(harness.side, harness.split.cut)
        model, train, side = arms.arm_of(arm, source, self.target, self.model, train, side, seed)
        fitted, seconds = harness.fit(model, train, side, fold, threads)
        outcome = harness.measure(fitted, seconds)
        if self.strangers != "0" and harness.scoring.of_lists and isinstance(fitted, Model):
            outcome = replace(outcome, sums=_with_strangers(outcome.sums, fitted, harness))
        if len(train.domains) > 1 and hasattr(fitted, "domain_correlation"):
            outcome.details["correlation"] = fitted.domain_correlation
        if fold == 0 and arm != Arm.CONTROL and harness.scoring.of_lists:
            members = self.sources[-1].members
            outcome.details["lists"] = example_lists(fitted, harness, members, seed)
        return outcome

    def report(self, outcomes: dict[tuple[int, Arm], list[Outcome]]) -> TransferReport:
        fits = {
            source.name: {arm.name: outcomes[0 if arm == Arm.ALONE else at, arm] for arm in Arm}
            for at, source in enumerate(self.sources)
        }
        members = {each.name: each.members for each in self.sources}
        table, answers = judged(fits, members, self.shares, self.seed)
        (alone, together, _), first = fits[self.sources[-1].name].values(), self.folds[0]
        learned = [fit.details["correlation"] for fit in together if "correlation" in fit.details]
        lists = alone[0].details.get("lists"), together[0].details.get("lists")
        calibration, losses = diagnostics_of({"alone": alone, "together": together})
        return TransferReport(
            target=self.target,
            model=name_of(self.model),
            k=first.scoring.lengths[0],
            folds=len(alone),
            tested_from=moment_of(first.split),
            answers=answers,
            table=table,
            examples=examples_of(first, *lists),
            overlap=self.overlap,
            correlation=sum(learned[1:], learned[0]) / len(learned) if learned else None,
            calibration=calibration,
            losses=losses,
            strangers=self.strangers,
        )


def _with_strangers(sums: pd.DataFrame, model: Any, harness: Harness) -> pd.DataFrame:
    """The tested users once more, in no group, and with the list that an unknown user gets."""
    data, scoring = harness.split.ratings, harness.scoring
    unknown, domain = np.full_like(data.user, -1), data.index.domain_code(scoring.domain)
    more, _ = list_sums(model, replace(data, user=unknown), harness.cases, domain, scoring)
    more = more.assign(known=-1, ndcg=more[f"ndcg@{scoring.lengths[0]}"])
    return pd.concat([sums, more.filter(sums.columns)], ignore_index=True)


def _file_names(*given: Any) -> Iterator[str]:
    for each in given:
        for part in as_sources(each):
            if isinstance(part.data, str | os.PathLike):
                yield os.path.basename(os.path.normpath(part.data))
            elif isinstance(part.data, Events):
                yield from part.data.sources


def _target(data: Events, target: str | None, has_more: bool) -> str:
    if len(data.domains) == 1 and not has_more:
        cause = "The data has one domain, so there is no other data to test. "
        join = ByInterface("Join domains with xdcf.combine", "Give a file for each domain")
        otherwise = ", or pass ratings that share nothing as ", Option("source"), "."
        raise DataError(cause, join, *otherwise)
    if len(data.domains) == 1 and (target is None or not data.index.has_domains):
        return data.domains[0]
    if target is None:
        known = f". The domains are {listed(data.domains)}."
        raise SettingError("Say which domain should gain, with ", Option("target"), known)
    return data.domains[data.index.domain_code(target)]


def _outside(model: Compared, source: Any) -> Events:
    if isinstance(model, OwnModel) or "source" not in model.get_params():
        advice = " takes no source. BayesCF, TLMPM and CBT do; or join the data as a domain, with "
        raise SettingError(name_of(model), advice, Option("shared", "none"), ".")
    if isinstance(source, Model):
        raise SettingError("source= must be ratings, not a model: the control shuffles them.")
    return read(source)
