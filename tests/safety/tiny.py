"""The smallest model of each kind, and every question that a model can be asked."""

import functools

import pandas as pd

import xdcf
from tests.contract.registry import make
from tests.simulate import simulate

RATINGS = simulate(7, 4, 0.7, domains=["books", "music"], reviews=True)
PAIRS = pd.concat(
    [
        RATINGS.groupby("domain").head(2),
        RATINGS.tail(2),
        RATINGS.tail(1).assign(user="stranger"),
        RATINGS.head(1).assign(item="unheard"),
    ],
    ignore_index=True,
)
EVENTS = pd.concat([RATINGS, RATINGS.head(2).assign(user=None)], ignore_index=True)
EVENTS["timestamp"], EVENTS["quantity"] = 1_700_000_000 + 3600 * (EVENTS.index * 7 % 40), 2
EVENTS["event"] = ["buy" if row % 3 else "view" for row in EVENTS.index]
CATALOGUE = RATINGS[["item", "domain"]].drop_duplicates(ignore_index=True)
CATALOGUE["title"] = [f"A {word} of {word}s" for word in ["tale", "song"] * 4]
CATALOGUE["shelf"] = CATALOGUE.index % 3
# The same rows as two markets with the same four products, and as two shops that share no ID.
MARKETS = EVENTS.assign(item=EVENTS.item.str[1:])
SHOPS = CATALOGUE.assign(title=CATALOGUE.item.str[1:].map(lambda x: f"{x}{x}th tale{x}"))
LINKED = ["Ranker of markets", "Popular of markets", "Ranker of shops", "BayesCF of shops"]
_SMALL = {
    "factors": 2,
    "clusters": 2,
    "neighbours": 3,
    "layers": (3, 2),
    "word_size": 3,
    "hidden_size": 3,
    "max_words": 6,
    "sweeps": 12,
    "epochs": 2,
}


def tiny(name, **settings):
    known = make(name).get_params()
    return make(name, **{key: value for key, value in _SMALL.items() if key in known} | settings)


@functools.cache
def fitted(name):
    return fit(name)


def fit(name):
    """The Ranker's file has the parts that ratings alone would leave out."""
    kind, _, linked = name.partition(" of ")
    if linked == "markets":
        return tiny(kind).fit(xdcf.read_events(MARKETS, shared="items"))
    if linked == "shops":
        return tiny(kind).fit(xdcf.read(RATINGS, shared="none"), item_features=SHOPS)
    if name == "Ranker":
        return tiny(name, target="buy").fit(EVENTS, item_features=CATALOGUE)
    return tiny(name).fit(RATINGS)


def answers(model, pairs=PAIRS, lists=True):
    """What a model says that its file must keep, as lists by question."""
    quiet, found = {"unknown": "ignore"}, {}
    if model.abilities.predicts:
        found["predict"] = model.predict(pairs, **quiet).tolist()
        found["predict_proba"] = model.predict_proba(pairs, **quiet).to_numpy()[:, -1].tolist()
    if lists and model.abilities.recommends:
        found["relevance"] = model.recommend(k=2).score.tolist()
    if model.abilities.writes_text:
        found["perplexity"] = [model.perplexity(pairs, **quiet)]
    return found


def ask_everything(model, refit):
    """Use each part of a model. A refusal of one question does not spare it the next.

    With ``refit``, the update is large enough for the ranking to be fitted again.
    """
    quiet = {"unknown": "ignore"}
    views = ["loss_curve", "thresholds", "interest", "difficulty", "response_style", "vocabulary"]
    questions = [
        lambda: answers(model),
        lambda: model.predict_interval(PAIRS, **quiet),
        lambda: model.recommend(["u1"], by="rating", domain="music", **quiet),
        lambda: model.recommend(history=PAIRS, **quiet),
        lambda: model.recommend(history=PAIRS, domain="music", reasons=True, **quiet),
        lambda: model.similar_items(["b1", "1"], **quiet),
        lambda: model.fold_in(PAIRS if refit else PAIRS.tail(2)).recommend(["stranger"]),
        lambda: model.recommend(["u1"], reasons=True, columns="title", max_per={"shelf": 1}),
        lambda: model.fold_in(item_features=CATALOGUE.head(1).assign(item="new")),
        lambda: answers(model.forget("u1")),
        lambda: model.generate(PAIRS.head(2), max_words=2, **quiet),
        lambda: [getattr(model, view, None) for view in [*views, "domain_correlation"]],
        lambda: model.matches,
    ]
    for question in questions:
        try:
            question()
        except xdcf.XdcfError:
            continue
