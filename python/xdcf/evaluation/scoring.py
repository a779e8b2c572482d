"""What is measured: which rows are relevant, how lists are made, and scores of ratings and text."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Final, Self, get_args

import numpy as np
import pandas as pd

from xdcf.arrays import Codes, Doubles, Mask
from xdcf.constraints import Constraint
from xdcf.data.events import Events, Ratings
from xdcf.data.index import Pairs
from xdcf.data.roles import WANTED, Roles
from xdcf.errors import DataError, MissingExtraError, SettingError, UnsupportedError
from xdcf.evaluation.models_compared import Compared, OwnModel, common_settings, name_of
from xdcf.messages import Option
from xdcf.models.rating_model import RatingModel
from xdcf.ranking.query import LENGTHS, ORDERS, Order, Placement, Query
from xdcf.split import in_domain

_PLACEMENTS: Final = Constraint(choices=(*get_args(Placement), "cart", "audience"), optional=True)
RATING_METRICS: Final = ("rmse", "mae", "log_loss")
LIST_METRICS: Final = ("recall", "precision", "ndcg", "map", "hit_rate", "mrr")
_BINS: Final = 10
_LEAST_PROBABILITY: Final = 1e-15
_ROUGE: Final = {"rouge1": "rouge_1", "rouge2": "rouge_2", "rougeL": "rouge_l"}


@dataclass(frozen=True)
class Scoring:
    """``evaluate`` says what each field means. A plain ``ndcg`` is at the first of ``lengths``."""

    metrics: tuple[str, ...]
    domain: str | None = None
    lengths: tuple[int, ...] = (10,)
    roles: Roles = field(default_factory=Roles)
    by: Order = "relevance"
    like: float | None = None
    exclude_seen: bool | None = None
    negatives: int | None = None
    placement: str | None = None
    seed: int = 0  # of the draws of carts and visits

    def __post_init__(self) -> None:
        for length in self.lengths or [None]:  # so that no length at all is refused too
            LENGTHS.check("k", length)
        ORDERS.check("by", self.by)
        _PLACEMENTS.check("placement", placement := self.placement)
        if self.exclude_seen is None:
            object.__setattr__(self, "exclude_seen", placement not in ("again", "cart"))
        Constraint(bool).check("exclude_seen", self.exclude_seen)
        Constraint(int, low=1, optional=True).check("negatives", self.negatives)
        if placement and not self.of_lists:
            raise SettingError(Option("placement"), " is for metrics of lists, such as ndcg.")
        clashes = {
            "by": placement and self.by == "rating",
            "negatives": self.negatives and placement not in (None, "home", "next"),
            "exclude_seen": placement == ("again" if self.exclude_seen else "audience"),
        }
        for name in filter(clashes.get, clashes):
            option = Option(name, getattr(self, name))
            raise SettingError(Option("placement", placement), " does not go with ", option, ".")

    @classmethod
    def of(
        cls, models: Collection[Compared], data: Events, metrics: Any, k: Any, **options: Any
    ) -> Self:
        """From the arguments of ``compare``. Check, before any fit, that they suit the models."""
        names, given = list[str](), lengths_of(k)
        lengths = list(given)
        for metric in [metrics] if isinstance(metrics, str) else metrics or [""]:
            name, _, length = str(metric).partition("@")
            known = LIST_METRICS if length else RATING_METRICS + LIST_METRICS
            Constraint(choices=known).check("A metric", name)
            if length:
                lengths.append(int(length) if length.isdecimal() else 0)
            at_each = metric in LIST_METRICS and len(given) > 1
            names += [f"{name}@{each}" for each in given] if at_each else [metric]
        settings = common_settings(models)
        roles = Roles.of(data, settings) if data.kinds else Roles()
        distinct = tuple(dict.fromkeys(names))
        scoring = cls(distinct, lengths=lengths_of(lengths), roles=roles, **options)

        rated = in_domain(data, scoring.domain) & has_rating(data)
        first = next(iter(scoring.of_ratings), None)
        if first and not rated.any():
            raise DataError(f"The test rows have no ratings, so there is no {first}. Try ndcg.")
        if not len(data.index.users) and scoring.placement != "cart":
            raise DataError("With no users, only ", Option("placement", "cart"), " can be scored.")
        for model in models:
            name = name_of(model)
            if isinstance(model, OwnModel) and scoring.placement in ("visit", "cart", "audience"):
                option = Option("placement", scoring.placement)
                raise UnsupportedError(option, f" needs an xdcf model, and {name} is not one.")
            if first and not model.abilities.predicts:
                raise UnsupportedError(f"{name} predicts no ratings, so has no {first}. Try ndcg.")
            if "log_loss" in names and isinstance(model, OwnModel):
                raise UnsupportedError(f"log_loss needs an xdcf model, and {name} is not one.")
            if scoring.of_lists and not model.abilities.recommends:
                raise UnsupportedError(f"List metrics need a recommend method, which {name} lacks.")
        return scoring

    @property
    def of_ratings(self) -> list[str]:
        return [metric for metric in self.metrics if metric in RATING_METRICS]

    @property
    def of_lists(self) -> list[str]:
        return [metric for metric in self.metrics if metric not in RATING_METRICS]

    @property
    def targets(self) -> list[str]:
        """The kinds of event that are relevant, unless all that show interest are."""
        return [] if self.roles.usual == "target" or self.roles.pooled else self.roles.targets

    def having(self, events: Events, flag: int) -> Mask:
        """The events that are ``WANTED``, or that count as ``SEEN``."""
        return self.roles.flags(events, events.kinds) & flag > 0

    def has_owner(self, data: Events) -> Mask:
        """The rows of users, and for carts those of guests' orders too."""
        return (data.user >= 0) | (self.placement == "cart" and data.in_order)

    def relevant(self, data: Events, rows: Mask) -> Mask:
        """Those of ``rows`` that a list should hold: of the target kind, and liked if rated."""
        relevant = rows & self.has_owner(data) & self.having(data, WANTED)
        if data.rating is not None:
            rated = relevant & has_rating(data)
            relevant[rated] = data.index.is_like(data.rating[rated], data.domain[rated], self.like)
        return relevant

    def query(self, users: Codes, k: int, domains: tuple[int, ...]) -> Query:
        query = Query(users, k, domains, self.by, self.like, bool(self.exclude_seen))
        return query.changed(placement=self.placement, similar=self.placement == "audience")


def lengths_of(k: Any) -> tuple[int, ...]:
    return tuple(dict.fromkeys(k)) if np.ndim(k) == 1 else (k,)


def has_rating(data: Events) -> Mask:
    """Which rows have a rating, in a domain that has a scale."""
    if data.rating is None or (isinstance(data, Ratings) and not data.has_scale):
        return np.zeros(len(data), bool)
    return ~np.isnan(data.rating) & data.index.rated[data.domain]


def sign_of(metric: str) -> int:
    """1 if more is better, and -1 if less is."""
    return -1 if metric in RATING_METRICS else 1


def mean_of(metric: str, total: Any, count: Any) -> Any:
    """A metric from its total over so many rows or lists. RMSE's total is of squared errors."""
    return (total / count) ** (0.5 if metric == "rmse" else 1)


def probability_scores(
    model: RatingModel[Any], pairs: Pairs, ratings: Doubles
) -> tuple[Doubles, pd.DataFrame]:
    """Each rating's log loss, and the sums for ``calibration`` by level and bin of probability."""
    index, domain, levels = model.index, pairs.domain, model.levels
    given = index.level_columns[domain, index.to_levels(index.to_stars(ratings, domain), domain)]
    probabilities, rows = model.level_probabilities(pairs), np.arange(len(ratings))
    log_losses = -np.log(np.maximum(probabilities[rows, given], _LEAST_PROBABILITY))

    cell, size = (probabilities * _BINS).astype(np.intp), len(levels) * _BINS
    np.minimum(cell, _BINS - 1, out=cell)
    cell += np.arange(len(levels)) * _BINS
    sums = {"rows": np.bincount(cell.ravel(), minlength=size)}
    sums["predicted"] = np.bincount(cell.ravel(), probabilities.ravel(), size)
    sums["observed"] = np.bincount(cell[rows, given], minlength=size)
    return log_losses, pd.DataFrame(sums, pd.Index(levels.repeat(_BINS), name="level"))


def calibration(bins: pd.DataFrame) -> pd.DataFrame:
    """From the sums of ``probability_scores``, each bin's ``predicted`` and ``observed`` share."""
    used = bins[bins["rows"] > 0].reset_index()
    return used.assign(predicted=used.predicted / used.rows, observed=used.observed / used.rows)


def text_scores(
    generated: Iterable[str], real: Iterable[str | None], *, max_words: int = 100
) -> "pd.Series[float]":
    """Corpus BLEU and mean ROUGE F-scores, from 0 to 100, and the share of distinct texts.

    Both sides are read as the models read them: in lower case, and in any script.

    Args:
        generated: The texts to score.
        real: The reviews, paired by position. Rows with none are left out.
        max_words: Each text is cut to this length.
    """
    try:
        from rouge_score.rouge_scorer import RougeScorer
        from sacrebleu.metrics.bleu import BLEU

        from xdcf.models.neural.text.tokens import tokenise
    except ImportError as error:
        raise MissingExtraError.of("text_scores", "neural") from error

    def spaced(text: object) -> str:
        return " ".join(tokenise(text, max_words)).lower() if isinstance(text, str) else ""

    Constraint(int, low=1).check("max_words", max_words)
    texts, reviews = list(map(spaced, generated)), list(map(spaced, real))
    if len(texts) != len(reviews):
        raise DataError(f"There are {len(texts):,} generated texts for {len(reviews):,} reviews.")
    if not any(reviews):
        raise DataError("None of these rows has a real review to compare with.")
    texts = [text for text, review in zip(texts, reviews, strict=True) if review]
    reviews = list(filter(None, reviews))

    def words(text: str) -> list[str]:  # ROUGE's own tokeniser would drop all letters outside ASCII
        return [token for token in text.split() if token[0].isalnum()]

    scorer = RougeScorer(list(_ROUGE), tokenizer=SimpleNamespace(tokenize=words))
    rouge = list(map(scorer.score, reviews, texts))
    scores = {"bleu": BLEU(tokenize="none", force=True).corpus_score(texts, [reviews]).score}
    for key, name in _ROUGE.items():
        scores[name] = 100 * float(np.mean([each[key].fmeasure for each in rouge]))
    return pd.Series(scores | {"distinct": len(set(texts)) / len(texts)})
