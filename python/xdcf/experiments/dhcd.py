"""Doan and Sahebi (2019): review-based cross-domain collaborative filtering."""

from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf import models
from xdcf.data.events import Ratings
from xdcf.data.reading.api import combine, read
from xdcf.errors import DataError
from xdcf.evaluation.comparison import diagnostics_of
from xdcf.evaluation.harness import KEYS, Harness, Outcome, losses_of
from xdcf.evaluation.scoring import Scoring
from xdcf.evaluation.splitting import tested_in
from xdcf.evaluation.uncertainty import Arms, Bootstrap, paired_sums
from xdcf.experiments.study import Run, Study, line_chart
from xdcf.split import Split, last, random, shuffled_histories

_ONE_DOMAIN: Final = ["MF", "NCF", "CDL", "CFGCN"]
_CROSS_DOMAIN: Final = ["CDN", "DHCD", "BayesCF"]
_OF_TEXT: Final = ["DHCD", "CFGCN", "WordLSTM", "CharLSTM"]
_POOLED: Final = {"MF": "cdMF", "NCF": "cdNCF"}
_RATIOS: Final = (0.1, 0.5, 0.7, 1.0, 1.5, 2.0, 2.5)
_SAMPLE_ROWS: Final = 3000
_QUICK_ROWS: Final = 2000
_SHORT_REVIEWS: Final = 20
# What is measured on each split.
_METRICS: Final = {"whole": ("rmse", "mae", "recall"), "cold": ("rmse", "mae"), "sample": ("rmse",)}
COLD_RATINGS: Final = 5
_READY_MADE: Final = ("amazon-reviewers", "douban")
_AMAZON_FILES: Final = ("*.json", "*.json.gz", "*.jsonl", "*.jsonl.gz")


def run(study: Study) -> None:
    models.CDN()  # without the extra, say so before reading anything
    data = data_sets(study)
    if study.quick:
        study.note(
            f"This is a quick run: about {_QUICK_ROWS:,} ratings of each data set, reviews cut to "
            f"{_SHORT_REVIEWS} words, and two epochs. It shows that everything works, and no more."
        )
        data = {name: some_users(each, _QUICK_ROWS) for name, each in data.items()}
    parts = ((name, x, each.select([x])) for name, each in data.items() for x in each.domains)
    sizes = [(*key, len(x.index.users), len(x.index.items), len(x)) for *key, x in parts]
    table = pd.DataFrame(sizes, columns=["data", "domain", "users", "items", "ratings"])
    study.table("data", "Table 1: the users who appear in two domains", table)
    for name, ratings in data.items():
        protocol = _Protocol(study, name, ratings)
        protocol.note_substitutes()
        protocol.ratings_tables()
        if ratings.review is not None:
            protocol.perplexity_table()
            protocol.convergence()
            protocol.weight_sweep()


class _Protocol:
    """The experiments on one data set. A fit that serves several tables is made once."""

    def __init__(self, study: Study, name: str, ratings: Ratings) -> None:
        self.study, self.name, self.ratings = study, name, ratings
        whole, sample = papers_split(ratings), papers_split(some_users(ratings, _SAMPLE_ROWS))
        self.splits = {"whole": whole, "cold": cold_split(whole), "sample": sample}

    def note_substitutes(self) -> None:
        ratings, sample = self.ratings, self.splits["sample"].ratings
        notes = [f"{self.name}: the models have xdcf's default settings, and recall is at 10."]
        if self.name != "amazon":
            notes.append("This data stands in for the paper's pairs of Amazon categories.")
        if ratings.timestamp is None:
            notes.append("It has no timestamps, so a random 20% is the test set.")
        notes.append(f"Cold users keep {COLD_RATINGS} training ratings each.")
        if ratings.review is None:
            notes.append("It has no reviews, so the models of text are left out.")
        else:
            notes.append(
                f"Figures 2 and 3 use {len(sample.index.users):,} users, with {len(sample):,} "
                f"ratings. Figure 2 has the published settings, on reviews cut to {_SHORT_REVIEWS} "
                "words and with a vocabulary cut that follows their size."
            )
        self.study.note(" ".join(notes))

    def ratings_tables(self) -> None:
        every, whole = [*_ONE_DOMAIN, *_CROSS_DOMAIN], self.splits["whole"]
        pooled = self._fit(every, "whole")
        self._compare("cross-domain", "Table 2, all domains", pooled, "whole")
        trained, tested = (self.ratings.domain[rows] for rows in (whole.in_train, whole.in_test))
        for code in np.intersect1d(trained, tested):
            domain = self.ratings.domains[code]
            alone = self._fit(_ONE_DOMAIN, "whole", domain)
            title = f"Table 3, {domain}: {', '.join(alone)} see it alone"
            # CDL and CFGCN keep their names, so each one's fit on this domain replaces the pooled.
            self._compare(f"single-domain-{code + 1}", title, {**pooled, **alone}, "whole", domain)
        self._compare("cold-start", "Table 4, cold users", self._fit(every, "cold"), "cold")

    def perplexity_table(self) -> None:
        arms = dict(self._fit(_OF_TEXT, "whole"))
        (dhcd,), (char,) = arms["DHCD"], arms["CharLSTM"]
        arms["unigram"] = [Outcome(dhcd.sums.assign(word=dhcd.sums["unigram"]))]
        arms["CharLSTM, per character"] = [Outcome(char.sums.assign(word=char.sums["symbol"]))]
        losses, rows = Bootstrap(paired_sums(arms, "word"), "word", 0), []
        for arm, model in enumerate(arms):
            ratio = losses.difference(0, arm)
            compared = [*np.exp(ratio[:3]), ratio.p] if 0 < arm < len(arms) - 1 else [np.nan] * 4
            rows.append((model, *np.exp(losses.interval(arm)[:3]), *compared))
        ratios = ["dhcd_ratio", "ratio_low", "ratio_high", "p"]
        table = pd.DataFrame(rows, columns=["model", "perplexity", "low", "high", *ratios])
        title = f"Table 5, {self.name}: perplexity per word, and DHCD's as a share of it"
        self.study.table(f"{self.name}-perplexity", title, table)

    def convergence(self) -> None:
        dhcd = models.DHCD.as_published(max_words=_SHORT_REVIEWS, min_count=None)
        arms = self._resume({"DHCD": dhcd, "CDN": models.CDN.as_published()}, "sample")
        curves = diagnostics_of(arms)[1].rename(columns={"step": "epoch"})
        wide = curves.pivot(index="model", columns="epoch", values="loss")
        shown = wide.loc[:, wide.columns.isin([1, 2, 5, 10, 25, 50])].round(4).to_string()
        title = f"Figure 2, {self.name}: the ratings' mean squared error in training"
        self.study.table(f"{self.name}-convergence", title, curves, shown)
        self.study.plot(f"{self.name}-convergence", line_chart(curves, "epoch", "loss", "model"))

    def weight_sweep(self) -> None:
        ratios, rows = _RATIOS[::3] if self.study.quick else _RATIOS, []
        arms = self._resume({str(x): models.DHCD(rating_weight=x) for x in ratios}, "sample")
        for metric, column in [("rmse", "rmse"), ("perplexity", "word")]:
            found = Bootstrap(paired_sums(arms, column), column, 0)
            for arm, ratio in enumerate(ratios):
                # The interval is that of the change from the lowest ratio, set at this one's value.
                change = found.difference(arm, 0)
                figures = found.values[0] + np.array(change[:3])
                figures = figures if metric == "rmse" else np.exp(figures)
                rows.append((metric, ratio, *figures, change.p))
        table = pd.DataFrame(rows, columns=["metric", "ratio", "value", "low", "high", "p"])
        title = f"Figure 3, {self.name}: by λ_r / λ_s; intervals and p are against the lowest ratio"
        self.study.table(f"{self.name}-weights", title, table)
        figure = line_chart(table.assign(model="DHCD"), "ratio", "value", "model", "metric")
        self.study.plot(f"{self.name}-weights", figure)

    def _fit(self, names: list[str], split: str, domain: str = "") -> Arms:
        """Those of these models that the data can serve, on one domain or on all."""
        if self.ratings.review is None:
            names = [name for name in names if name not in ("CDL", *_OF_TEXT)]
        named = {x if domain else _POOLED.get(x, x): getattr(models, x)() for x in names}
        return self._resume(named, split, domain)

    def _resume(self, named: dict[str, Any], split: str, domain: str = "") -> Arms:
        for model in named.values():
            if self.study.quick and not isinstance(model, models.MF | models.BayesCF):
                short = {"max_words": _SHORT_REVIEWS} if "max_words" in model.get_params() else {}
                model.set_params(epochs=2, **short)
        runs = [Run(name, model, (split, domain)) for name, model in named.items()]
        # A quick run does not repay starting processes that each import torch.
        work = partial(_measure, self.splits)
        return self.study.resume(self.name, work, runs, small=self.study.quick)

    def _compare(self, table: str, title: str, arms: Arms, split: str, domain: str = "") -> None:
        columns = [*KEYS, *_METRICS[split]]
        within = {
            name: [replace(fit, sums=fit.sums.loc[fit.sums["scope"] == domain, columns])]
            for name, (fit,) in arms.items()
        }
        self.study.compare(f"{self.name}-{table}", f"{self.name}, {title}", within)


def _measure(splits: dict[str, Split], run: Run, threads: int) -> Outcome:
    """Fit and score. A row's ``scope`` is the one domain that was tested, or empty for all."""
    name, domain = run.split
    split, data = splits[name], splits[name].ratings
    scoring = Scoring(_METRICS[name], by="rating")  # as the paper ranks its lists
    train = split.train.select([domain]) if domain else split.train
    model, seconds = Harness(split, scoring).fit(run.model, train, {}, 0, threads)
    scopes, parts = [domain], []
    if name == "whole" and not domain:
        scopes += [data.domains[code] for code in np.unique(data.domain[split.in_test])]
    for scope in scopes if model.abilities.predicts else []:
        within = replace(scoring, domain=scope or None)
        harness = Harness(tested_in(split, within), within)
        parts.append(harness.measure(model).sums.assign(scope=scope))
    if model.abilities.writes_text and not domain:
        parts.append(_text_sums(model, split))
    return Outcome(pd.concat(parts), seconds, losses=losses_of(model))


def _text_sums(model: Any, split: Split) -> pd.DataFrame:
    """By user, the sums of each review's mean loss: the log of perplexity, once divided."""
    rows = model.review_losses(split.test, unknown="ignore")
    rows = rows.assign(user=split.ratings.user[split.in_test], count=1)[rows["words"] > 0]
    means = rows[["user", "count"]].assign(word=rows["loss"] / rows["words"])
    means["symbol"] = rows["loss"] / rows["symbols"]
    means["unigram"] = rows["unigram_loss"] / rows["words"]
    return means.groupby("user", as_index=False).sum().assign(domain=0, known=0, scope="")


def data_sets(study: Study) -> dict[str, Ratings]:
    """Each data set by name, cut to the users who appear in at least two of its domains."""
    found = {name: study.find(f"{name}.parquet") for name in _READY_MADE}
    data = {name: read(path, shared="users") for name, path in found.items() if path}
    files = [path for path in study.data if path.is_file() and path not in found.values()]
    if not files and not data:
        folders = [path for path in study.data if path.is_dir()]
        files = sorted(x for path in folders for kind in _AMAZON_FILES for x in path.glob(kind))
    if len(files) >= 2:
        # reviews_Books_5.json.gz is Books, unless another file would have that name too.
        names = [x.name.split(".")[0].removeprefix("reviews_").removesuffix("_5") for x in files]
        numbered = [f"{x}_{files.index(path) + 1}" for x, path in zip(names, files, strict=True)]
        names = [x if names.count(x) == 1 else numbered[at] for at, x in enumerate(names)]
        domains = dict(zip(names, map(study.using, files), strict=True))
        data["amazon"] = combine(domains, shared="users", duplicates="last")
    elif files or not data:
        raise DataError(
            "The DHCD experiments need two or more Amazon review files, such as "
            "reviews_Books_5.json.gz, or a folder with amazon-reviewers.parquet or douban.parquet. "
            f"Found {len(files)} such files in {', '.join(map(str, study.data))}."
        )
    return {name: _in_two_domains(ratings, name) for name, ratings in data.items()}


def some_users(ratings: Ratings, rows: int) -> Ratings:
    """Whole users, drawn at random until they have about ``rows`` ratings, and at least ten."""
    order = np.random.default_rng(0).permutation(len(ratings.index.users))
    count = np.searchsorted(np.cumsum(np.bincount(ratings.user)[order]), rows) + 1
    return ratings.take(np.isin(ratings.user, order[: max(int(count), 10)]))


def papers_split(ratings: Ratings) -> Split:
    """Each user's last 20% by time, or a random 20% where there are no times."""
    return random(ratings) if ratings.timestamp is None else last(ratings)


def cold_split(whole: Split) -> Split:
    """The same test rows, with each user's training ratings cut to five, drawn at random."""
    ratings, rows = whole.ratings, np.flatnonzero(whole.in_train)
    place, _ = shuffled_histories(ratings, rows, 0)
    in_train = np.zeros(len(ratings), bool)
    in_train[rows[place < COLD_RATINGS]] = True
    return Split(ratings, in_train, whole.in_test)


def _in_two_domains(ratings: Ratings, name: str) -> Ratings:
    appears = np.zeros((len(ratings.index.users), len(ratings.domains)), bool)
    appears[ratings.user, ratings.domain] = True
    shared = appears.sum(axis=1) >= 2
    if shared.sum() < 5:
        found = f"Only {shared.sum()} users appear in two domains of {name}"
        need = f" ({', '.join(ratings.domains)}), and the experiments need at least 5."
        raise DataError(found, need, " Choose categories that share more of their users.")
    kept = ratings.take(shared[ratings.user])
    return kept.select([kept.domains[code] for code in np.unique(kept.domain)])
