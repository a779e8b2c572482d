"""What a catalogue costs to encode, and what a sentence-embedding model adds to one."""

import functools

import numpy as np
import pyarrow as pa
import pytest

import xdcf
from bench.tasks import data
from xdcf.data.catalogue.catalogue import Catalogue


@pytest.mark.table("Encoding descriptions of 600 characters")
@pytest.mark.parametrize("items", [100_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_encoding(items, timed, note):
    """The descriptions are the openings of amazon-reviewers' reviews, repeated."""
    texts = pa.array(data("amazon-reviewers").review.dropna().str[:600].tolist(), pa.large_string())
    table = pa.table({"description": texts.take(np.arange(items) % len(texts))})
    found = timed(
        lambda: Catalogue.of("item", table, np.arange(items)),
        task=f"{items:,} items",
        library="xdcf",
        rounds=1,
    )
    note(text_megabytes=f"{table.nbytes / 1e6:.0f}", terms=f"{len(found.terms.columns):,}")


@functools.cache
def movies():
    sentence_transformers = pytest.importorskip("sentence_transformers")
    items = data("events/ml-1m-new-items-items")
    encoder = sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    encoder.max_seq_length = 64
    texts = items.title + ". " + items.text.fillna("")
    return items.assign(embedding=list(encoder.encode(texts.tolist())))


@pytest.mark.slow
@pytest.mark.table("New items of ml-1m, by the catalogue's columns")
@pytest.mark.parametrize(
    "columns",
    [
        "categories",
        "title text",
        "embedding",
        "title text categories",
        "title text categories embedding",
    ],
)
def test_new_items(columns, note):
    events = data("events/ml-1m-new-items")
    train, test = (events[events.test == held][["user", "item"]] for held in (False, True))
    model = xdcf.Ranker().fit(train, item_features=movies()[["item", *columns.split()]])
    wanted = test.groupby("user").size()
    lists = model.recommend(list(wanted.index), allow=list(test.item.unique()))
    gains = 1 / np.log2(np.arange(2, 12))
    hits = lists.merge(test)
    ideal = gains.cumsum()[wanted[hits.user].clip(upper=10) - 1]
    note(columns=columns, ndcg=(gains[hits["rank"] - 1] / ideal).sum() / len(wanted))
