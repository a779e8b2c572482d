"""Running the transfer report: every arm on every fold, and a few users' lists as examples."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, Final, NamedTuple

import numpy as np
import pandas as pd

from xdcf import models
from xdcf.arrays import Array, Codes, Mask
from xdcf.constraints import Constraint
from xdcf.data.catalogue.matches import title_columns
from xdcf.data.events import Events
from xdcf.data.ids import IdColumn
from xdcf.data.matching import among
from xdcf.data.reading.api import read, read_ratings_or_events
from xdcf.data.reading.source import as_sources
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.comparison import diagnostics_of
from xdcf.evaluation.harness import Harness, Outcome
from xdcf.evaluation.list_scoring import list_sums
from xdcf.evaluation.models_compared import Compared, OwnModel, checked, name_of, side_frame
from xdcf.evaluation.pool import pool
from xdcf.evaluation.scoring import Scoring, has_rating
from xdcf.evaluation.splitting import holds_ratings, moment_of, read_side
from xdcf.evaluation.transfer import arms
from xdcf.evaluation.transfer.arms import MOST_FOLDS, OUTSIDE, Arm, Auxiliary, group_shares, thinned
from xdcf.evaluation.transfer.result import TransferReport
from xdcf.evaluation.transfer.verdict import STRANGERS, is_settled, judged
from xdcf.evaluation.uncertainty import FEWEST_USERS, group_of
from xdcf.messages import ByInterface, Option, listed
from xdcf.models.base import Model
from xdcf.runtime import progress
from xdcf.split import in_domain

# Fewer folds say too little about the variance between fits.
_FIRST_FOLDS: Final = 5
# A target with fewer rows is quick to fit, and needs every user that it has.
_SMALL_TARGET: Final = 20_000
# Each source that is tested by itself costs two more fits in every fold.
_MOST_SINGLES: Final = 5
_EXAMPLE_COLUMNS: Final = ["user", "group", "list", "item", "domain", "title", "wanted"]
_USERS: Final = 3  # whose lists the page shows
_DRAWN: Final = 100  # of each group, among whom the examples are chosen
_ITEMS: Final = 5
_PAST_ITEMS: Final = 3  # in the target, and as many elsewhere
_LONGEST_TITLE: Final = 90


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
        ratings, exclude_seen, jobs, client: As in ``compare``.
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
    scoring = Scoring.of([model], data, metrics, [k], domain=target, exclude_seen=exclude_seen)
    harnesses = [Harness(split, scoring, side) for split in splits]
    # Unless something else is known of them, the users with no target rows are strangers already.
    in_others = data.index.users.shared and len(data.domains) > 1
    strangers = STRANGERS if in_others or side["interactions"] or side["user_features"] else "0"
    shares = group_shares(data, target, every[-1].members, strangers)
    work = _Experiment(model, sources, harnesses, strangers, seed).run

    # Each fold's outcome, by the source's name and the arm. One fit alone serves every source.
    alone = list[Outcome]()
    outcomes = {x.name: {"ALONE": alone, "TOGETHER": [], "CONTROL": []} for x in sources}
    members = {each.name: each.members for each in sources}
    designs = [(0, Arm.ALONE), *product(range(len(sources)), (Arm.TOGETHER, Arm.CONTROL))]
    is_staged = folds is None and in_target.sum() >= _SMALL_TARGET
    stages = [_FIRST_FOLDS, MOST_FOLDS] if is_staged else [folds or MOST_FOLDS]
    fits = len(designs) * stages[0]
    with pool(work, fits=fits, rows=len(data) * fits, jobs=jobs, client=client) as runner:
        for stage in stages:
            tasks = [(at, arm, fold) for at, arm in designs for fold in range(len(alone), stage)]
            done = progress(runner(tasks), "Testing transfer", len(tasks))
            for outcome, (at, arm, _) in zip(done, tasks, strict=True):
                outcomes[sources[at].name][arm.name].append(outcome)
            table, answers = judged(outcomes, members, shares, seed)
            if is_settled(answers):
                break

    together = outcomes[every[-1].name]["TOGETHER"]
    learned = [fit.details["correlation"] for fit in together if "correlation" in fit.details]
    calibration, losses = diagnostics_of({"alone": alone, "together": together})
    options = [Option("shared", data.index.shared)] if every[-1].domains else []
    options += [Option(x) for x, part in (side | {"source": source}).items() if part is not None]
    return TransferReport(
        target=target,
        model=name_of(model),
        k=k,
        folds=len(alone),
        tested_from=moment_of(splits[0]),
        answers=answers,
        table=table,
        examples=_examples(harnesses[0], alone[0], together[0]),
        overlap=overlap,
        correlation=sum(learned[1:], learned[0]) / len(learned) if learned else None,
        calibration=calibration,
        losses=losses,
        strangers=strangers,
        items=len(pd.unique(data.item[in_target])),
        options=tuple(options),
        files=(*data.sources, *_file_names(source, interactions, item_features, user_features)),
    )


class _Experiment(NamedTuple):
    model: Compared
    sources: list[Auxiliary]
    folds: list[Harness]
    strangers: str  # their group
    seed: int

    def run(self, task: tuple[int, Arm, int], threads: int) -> Outcome:
        """Fit one arm of one source in one fold. The first fold keeps some lists to show."""
        place, arm, fold = task
        harness, seed, members = self.folds[fold], self.seed + fold, self.sources[-1].members
        model, train, side = arms.arm_of(arm, self.sources[place], self.model, harness, seed)
        fitted, seconds = harness.fit(model, train, side, fold, threads)
        outcome = harness.measure(fitted, seconds)
        if self.strangers != "0" and harness.scoring.of_lists and isinstance(fitted, Model):
            outcome = replace(outcome, sums=_with_strangers(outcome.sums, fitted, harness))
        if len(train.domains) > 1 and hasattr(fitted, "domain_correlation"):
            outcome.details["correlation"] = fitted.domain_correlation
        if fold == 0 and arm != Arm.CONTROL and harness.scoring.of_lists:
            outcome.details["lists"] = _example_lists(fitted, harness, members, seed)
        return outcome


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


def _example_lists(model: Any, harness: Harness, members: Mask, seed: int) -> pd.DataFrame | None:
    """The top of some members' lists. ``user`` is their code in the split, and ``item`` an ID."""
    data, index, (relevant, _) = harness.split.ratings, model.index, harness.relevant
    users = np.unique(data.user[relevant])
    users = np.random.default_rng([seed, 4]).permutation(users[members[users]])
    groups = pd.Series(users).groupby(group_of(harness.known_counts[users]).codes)
    if not len(users := groups.head(_DRAWN).to_numpy()):
        return None
    target, domain = harness.scoring.domain or "", index.domain_code(harness.scoring.domain)
    ids = data.index.users.column(users)
    known = index.users.find(ids, np.full(len(users), domain, np.int16), "user")
    items = model.lists(harness.scoring.query(known, _ITEMS, (domain,))).items
    row, rank = (items >= 0).nonzero()
    item = index.items.column(items[row, rank])
    listed = data.index.find(Table(ids.take(row), item, IdColumn.repeated(target, len(row))))
    hit = among(listed, data.pairs.take(relevant))
    columns = {"user": users[row], "item": item.values(), "domain": target, "wanted": hit}
    return pd.DataFrame(columns).assign(dcg=hit / np.log2(rank + 2))


def _examples(harness: Harness, fit_alone: Outcome, fit_together: Outcome) -> pd.DataFrame:
    """A few typical users' two lists, and what they liked or chose in training."""
    alone, together = fit_alone.details.get("lists"), fit_together.details.get("lists")
    if alone is None or together is None or (alone.empty and together.empty):
        return pd.DataFrame(columns=_EXAMPLE_COLUMNS)
    data, target = harness.split.ratings, harness.scoring.domain
    users = _typical_users(alone, together, harness.known_counts)
    rows = harness.scoring.relevant(data, harness.split.in_train & np.isin(data.user, users))
    past = data.take(rows).to_pandas().assign(user=data.user[rows], wanted=False)
    past = past if "domain" in past else past.assign(domain=target)
    past = past.sort_values([x for x in ("timestamp", "rating") if x in past], kind="stable")[::-1]
    past = past.drop_duplicates(["user", "item", "domain"])
    past = past.groupby(["user", past["domain"] == target]).head(_PAST_ITEMS)

    lists = {"history": past, "alone": alone, "together": together}
    shown = pd.concat([each.assign(list=name) for name, each in lists.items()])
    shown = pd.concat([shown[shown["user"] == user] for user in users], ignore_index=True)
    codes = shown["user"].to_numpy(np.int32)
    shown["user"], shown["title"] = data.index.users.values(codes), _titles(shown, harness)
    return shown.assign(group=np.asarray(group_of(harness.known_counts[codes])))[_EXAMPLE_COLUMNS]


def _typical_users(alone: pd.DataFrame, together: pd.DataFrame, known: Array) -> Codes:
    """From each of the coldest groups, the user whose change in DCG is nearest the group's mean.

    One drawn blindly could mislead either way. Among equals, the lists with most to show win.
    """
    before, after = (each.groupby("user")["dcg"].sum() for each in (alone, together))
    users = pd.DataFrame({"before": before, "after": after}).fillna(0)
    users = users.assign(known=known[users.index], group=group_of(known[users.index]).codes)
    change = users["after"] - users["before"]
    users["deviation"] = (change - change.groupby(users["group"]).transform("mean")).abs()
    users = users.sort_values(["deviation", "after"], ascending=[True, False])
    users["turn"] = users.groupby("group").cumcount()
    return users.sort_values(["turn", "known"]).head(_USERS).sort_values("known").index.to_numpy()


def _titles(shown: pd.DataFrame, harness: Harness) -> list[str]:
    """Each item's title, or its ID if it has none."""
    features = harness.side.get("item_features")
    catalogue = pd.DataFrame() if features is None else side_frame("item", features)
    keys, titles = ["item", "domain"] if "domain" in catalogue else ["item"], {}
    if names := title_columns(list(catalogue)):
        catalogue = catalogue.dropna(subset=names[:1])
        ids = map(tuple, catalogue[keys].astype(str).values)
        titles = dict(zip(ids, catalogue[names[0]], strict=True))
    texts = [str(titles.get(tuple(key)) or key[0]) for key in shown[keys].astype(str).values]
    return [x if len(x) <= _LONGEST_TITLE else x[: _LONGEST_TITLE - 1] + "…" for x in texts]
