"""One fitted model against one set of test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from xdcf import _core
from xdcf.arrays import owners
from xdcf.data.events import Events
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Pairs, Role
from xdcf.data.matching import among
from xdcf.data.reading.api import read_table
from xdcf.data.table import Table
from xdcf.data.unknown import Unknown, report_unknown
from xdcf.errors import DataError, UnsupportedError, warn
from xdcf.evaluation import scoring
from xdcf.evaluation.harness import Harness, Outcome, rated_in_training
from xdcf.evaluation.scoring import RATING_METRICS, Scoring, calibration, has_rating
from xdcf.evaluation.splitting import ready_made
from xdcf.messages import joined
from xdcf.models.rating_model import RatingModel
from xdcf.models.recommender import Recommender
from xdcf.ranking.query import Order
from xdcf.runtime import thread_count
from xdcf.split import Split


def evaluate(
    model: Recommender[Any],
    test: Any,
    *,
    k: int | Sequence[int] | None = 10,
    placement: str | None = None,
    domain: str | None = None,
    by: Order = "relevance",
    like: float | None = None,
    exclude_seen: bool | None = None,
    negatives: int | None = None,
    unknown: Unknown = "ignore",
) -> "pd.Series[float]":
    """Measure a fitted model on test rows, those of unknown users and items included.

    Gives ``rmse``, ``mae``, ``log_loss`` and ``calibration`` if the model predicts ratings and the
    rows have any; and ``recall``, ``precision``, ``ndcg``, ``map``, ``hit_rate``, ``mrr`` and
    ``coverage`` at each ``k``, such as ``ndcg@10``. Rows that the model was fitted on are left
    out, with a warning. If there are no others, lists score NaN and errors are training errors.

    Args:
        model: A fitted model.
        test: Ratings or events, or anything that ``read_events`` takes. A list should hold the
            user's likes, and their events with no rating; of the model's ``target`` kind, if any.
        k: The length of a list, or several. None skips the lists.
        placement: One of ``recommend``'s, ``"cart"`` or ``"audience"``. The test rows become cases
            as that placement meets them, which ``docs/evaluation.md`` describes.
        domain: Lists hold this domain's items, and rows that name no domain are in it. By default
            it is the test rows' domain, if they have only one.
        by: How lists are ordered, as in ``recommend``.
        like: The lowest rating that is a like. By default, any above the middle of the scale.
        exclude_seen: Lists leave out what the user has, and are not expected to hold it. With
            False, buying again counts. By default true, but for ``"again"`` and ``"cart"``.
        negatives: Rank each relevant item against so many random items of its domain, and not
            against all. The figure is the exact expectation of that, averaged over relevant items.
        unknown: ``"warn"`` counts the IDs that the model lacks, and ``"raise"`` refuses them.
    """
    _, _, split = _read(model, test, domain, unknown)
    if k is None:
        _require_ratings(model, split)
    rates = model.abilities.predicts and has_rating(split.ratings)[split.in_test].any()
    outcome = _measure(model, split, RATING_METRICS if rates else (), locals())
    values = outcome.values()
    metrics = {name: values.pop(name) for name in RATING_METRICS if rates}
    if outcome.bins is not None:
        bins = calibration(outcome.bins)
        metrics["calibration"] = np.average(abs(bins.predicted - bins.observed), weights=bins.rows)
    coverage = {f"coverage@{length}": share for length, share in outcome.coverage.items()}
    return pd.Series(metrics | values | coverage, dtype=float)


def score_lists(
    model: Recommender[Any],
    test: Any,
    *,
    k: int | Sequence[int] = 10,
    placement: str | None = None,
    domain: str | None = None,
    by: Order = "relevance",
    like: float | None = None,
    exclude_seen: bool | None = None,
    negatives: int | None = None,
) -> pd.DataFrame:
    """The list metrics of each test user with a relevant item, known to the model or not.

    A guest's cart has no ``user``, and audiences have an ``item`` in its place.

    Args:
        k: The length of a list. With several, the columns are named as in ``ndcg@10``.
        model, test, placement, domain, by, like, exclude_seen: As in ``evaluate``.
        negatives: As in ``evaluate``. A user's figure is the mean over their relevant items.
    """
    _, _, split = _read(model, test, domain)
    sums = _measure(model, split, (), locals()).sums.groupby("user").sum()
    scores = sums.filter(like="@").div(sums["count"], axis=0).reset_index(drop=True)
    if np.ndim(k) == 0:
        scores.columns = scores.columns.str.removesuffix(f"@{k}")
    owner = sums.index.to_numpy().clip(-1)
    role: Role = "item" if placement == "audience" else "user"
    scores.insert(0, role, split.ratings.index.entities(role).values(owner))
    return scores


def score_rows(model: RatingModel[Any], test: Any) -> pd.DataFrame:
    """Each rated test row's ``rating``, ``prediction`` and ``log_loss``.

    Args:
        model: A fitted model that predicts ratings.
        test: Anything that ``read`` takes. Rows that the model was fitted on draw a warning.
    """
    labels, pairs, ratings = _every_rating(model, test)
    losses, _ = scoring.probability_scores(model, pairs, ratings)
    predictions = model.expected_ratings(pairs)
    return pd.DataFrame({"rating": ratings, "prediction": predictions, "log_loss": losses}, labels)


def calibration_table(model: RatingModel[Any], test: Any) -> pd.DataFrame:
    """For each level and tenth of predicted probability: ``rows``, ``predicted`` and ``observed``.

    Args:
        model, test: As in ``score_rows``.
    """
    _, pairs, ratings = _every_rating(model, test)
    return calibration(scoring.probability_scores(model, pairs, ratings)[1])


def _read(
    model: Any, test: Any, domain: str | None = None, unknown: Unknown = "ignore"
) -> tuple[Table, Pairs, Split]:
    """The test rows as given, in the model's codes, and as a split with what it saw of them."""
    if not isinstance(model, Recommender):
        raise UnsupportedError(f"{type(model).__name__} is not one of xdcf's recommenders.")
    index = model.index
    table = read_table(test, None if model.abilities.predicts else "events", index)
    if len(table) == 0:
        raise DataError("The test set has no rows.")
    known = index.encode(table, NO_DOMAIN if domain is None else index.domain_code(domain))
    split = ready_made(_training_events(model, known), table, known, model.event_log.roles)
    registered = ~table.user.is_guest()  # a guest is no one user, known or unknown
    users = table.user.take(registered), known.user[registered]
    report_unknown(unknown, {"user": users, "item": (table.item, known.item)})
    return table, known, split


def _training_events(model: Recommender[Any], tested: Pairs) -> Events:
    """Those of the model's events that have the user and item of a test row."""
    past = model.histories
    pairs = Pairs(owners(past.starts), past.item, past.domain)
    both = pairs.followed_by(tested)
    # A Bloom filter spares most events the hash table.
    suspect = _core.mark_possible_repeats(both.user, both.item, thread_count(model.threads))
    rows = np.flatnonzero(suspect[: len(past)])
    rows = rows[among(pairs.take(rows), tested.take(suspect[len(past) :]))]
    return model.event_log.events_at(rows, model.index)


def _measure(model: Any, split: Split, of_ratings: tuple[str, ...], arguments: Any) -> Outcome:
    """These metrics and every metric of lists, with one warning for all that is left out."""
    k, placement = arguments["k"], arguments["placement"]
    options = {x: arguments[x] for x in ("placement", "by", "like", "exclude_seen", "negatives")}
    if k is None:
        asked = Scoring(of_ratings, placement=placement)
    else:
        lengths, roles = scoring.lengths_of(k), model.event_log.roles
        of_lists = [f"{name}@{length}" for length in lengths for name in scoring.LIST_METRICS]
        asked = Scoring((*of_ratings, *of_lists), arguments["domain"], lengths, roles, **options)
    harness = Harness(split, asked, ready_made=True)
    outcome = harness.measure(model)
    notes = [harness.rated[1] if of_ratings else "", "" if k is None else harness.relevant[1]]
    if placement == "cart":
        notes.append(_known_orders(model, split))
    if any(notes):
        warn(joined(" ", filter(None, notes)))
    return outcome


def _known_orders(model: Recommender[Any], split: Split) -> str:
    """A warning if the model was fitted on most of the guests' test orders."""
    test = split.ratings.to_table().take(split.in_test & (split.ratings.user < 0))
    if (guests := model.event_log.guests) is None or guests.order is None or test.order is None:
        return ""
    lines = model.index.find(test)._replace(user=test.order.hashes())
    known = among(lines, Pairs(guests.order, guests.item, guests.domain))[lines.user > 0]
    is_most = 2 * known.sum() > len(known)  # unrelated files may number their orders alike
    return "The model was fitted on most of these guests' orders, which flatter it." * bool(is_most)


def _require_ratings(model: Recommender[Any], split: Split) -> None:
    if not model.abilities.predicts:
        raise UnsupportedError(f"This {type(model).__name__} predicts no ratings: score its lists.")
    if not has_rating(split.ratings)[split.in_test].any():
        raise DataError("The test set has no ratings to score.")


def _every_rating(model: RatingModel[Any], test: Any) -> tuple[Any, Pairs, Any]:
    """The labels, codes and ratings of all rated test rows, even those seen in training."""
    table, known, split = _read(model, test)
    _require_ratings(model, split)
    rated = split.in_test & has_rating(split.ratings)
    rows = table.take(rated[split.in_test])
    if seen := rated_in_training(split, rated).sum():
        warn(f"The model was fitted on {seen:,} of these {len(rows):,} ratings, which flatter it.")
    return rows.labels, known.take(rated[split.in_test]), rows.rating
