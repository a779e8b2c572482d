import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdcf
from tests.catalogue.test_contacts import CONTACTS
from xdcf.quoting import quotes

TOPICS = ["The battery lasts all week", "The screen is easy to read", "Shipping took four days"]
VERDICTS = {1: "It is awful and I hate it", 3: "It will do for now", 5: "I love this superb thing"}


def shop():
    """Each user always writes about one topic, and gives a verdict that fits their rating."""
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((60, 12)) < 0.5)
    rating = rng.choice(list(VERDICTS), len(user))
    review = [f"{TOPICS[u % 3]}. {VERDICTS[r]}!" for u, r in zip(user, rating, strict=True)]
    return pd.DataFrame({"user": user, "item": item, "rating": rating, "review": review})


REVIEWS = shop()
LISTS = pd.DataFrame({"user": np.arange(60), "item": np.arange(60) % 12}, np.arange(60) + 100)


def of_one_item(*texts, **settings):
    reviews = pd.DataFrame({"user": range(len(texts)), "item": 1, "review": texts})
    return quotes({"user": [-5], "item": [1]}, reviews, **settings).quote.tolist()


def test_each_quote_is_from_the_row_that_it_names_and_never_the_users_own():
    found = quotes(LISTS, REVIEWS.set_axis(REVIEWS.index[::-1]), sentences=3, max_words=15)
    assert list(found) == ["user", "item", "quote", "row"]
    assert found[["user", "item"]].equals(LISTS.loc[found.index])
    source = REVIEWS.iloc[found.row].set_axis(found.index)
    assert all(quote in review for quote, review in zip(found.quote, source.review, strict=True))
    assert source.item.equals(found.item)
    assert (source.user != found.user).all()
    entries = found.groupby(level=0).quote
    assert entries.size().reindex(LISTS.index).between(2, 3).all()
    assert entries.nunique().equals(entries.size())
    assert entries.agg(" ".join).str.split().str.len().max() <= 15


def test_a_user_is_shown_the_topic_that_they_write_about():
    found = quotes(LISTS, REVIEWS.drop(columns="rating"))
    found = found[found.quote.str.endswith(".")].groupby(level=0).first()
    assert (found.quote == [f"{TOPICS[user % 3]}." for user in found.user]).mean() > 0.9


@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize("rating", [1, 5])
def test_the_tone_follows_the_predicted_rating(rating, scale):
    reviews = REVIEWS.assign(rating=REVIEWS.rating * scale)
    found = quotes(LISTS.assign(rating=rating * scale), reviews, sentences=2)
    said = found.quote.str.rstrip("!")
    assert (said == VERDICTS[rating]).sum() > 50
    assert not (said == VERDICTS[6 - rating]).any()


def test_a_ranking_score_is_not_taken_for_a_rating():
    assert quotes(LISTS.assign(rank=1, score=0.01), REVIEWS).equals(quotes(LISTS, REVIEWS))


def test_an_entrys_quotes_do_not_depend_on_the_other_entries(tmp_path):
    REVIEWS.to_csv(tmp_path / "reviews.csv", index=False)
    alone = quotes(LISTS.loc[[107]], tmp_path / "reviews.csv")
    assert alone.equals(quotes(LISTS, REVIEWS).loc[[107]])


def test_a_much_reviewed_item_keeps_its_rare_ratings():
    rating = np.where(np.arange(3000) == 1234, 1, 5)
    texts = [f"{VERDICTS[stars]}." for stars in rating]
    reviews = pd.DataFrame({"user": range(3000), "item": 1, "rating": rating, "review": texts})
    lists = pd.DataFrame({"user": range(5000, 5300), "item": 1, "rating": 1})
    found = quotes(lists, reviews)
    assert (found.row == 1234).sum() == 300


@pytest.mark.parametrize("contact", [*CONTACTS, "ann&#64;example.com", "415. 555. 0142"])
def test_a_sentence_with_contact_details_is_not_quoted(contact):
    text = f"It sounds very warm. Ask me by {contact} if you like."
    assert of_one_item(text) == ["It sounds very warm."]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee paid 4.99 for it.", '"Buy one," he said (twice).', "Why would you not?"],
        ["这个吉他声音很好听。", "物流速度非常快速啊\uff01"],
        ["เสียงดีมากจริงๆเลยครับ", "ส่งของเร็วทันใจดีค่ะ"],
        ["यह गिटार बहुत अच्छा है।", "डिलीवरी समय पर हुई थी।"],
    ],
)
@pytest.mark.parametrize("gap", [" ", "<br />"])
def test_sentences_are_found_in_any_script(sentences, gap):
    assert sorted(of_one_item(gap.join(sentences))) == sorted(sentences)


def test_no_part_of_a_sentence_is_quoted_alone():
    text = "I would <b>not</b> buy this one. It is hardly\nthe best of them\nSo " + "very " * 500
    assert of_one_item(text, max_words=1000) == ["It is hardly\nthe best of them"]


def test_an_item_is_told_from_its_namesake_in_another_domain():
    reviews = {"user": [1, 2], "item": [7, 7], "domain": ["books", "music"]}
    reviews["review"] = ["A gripping plot.", "A catchy tune."]
    lists = {
        "user": [3, 3, 3, 2],
        "item": [7, 8, 7, 7],
        "domain": ["music", "music", "toys", "music"],
    }
    found = quotes(lists, reviews)
    assert found.to_dict("index") == {
        0: {"user": 3, "item": 7, "domain": "music", "quote": "A catchy tune.", "row": 1}
    }


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.none() | st.text(max_size=20), max_size=4))
def test_any_text_is_quoted_as_it_was_written(texts):
    texts = ["Fine.", *texts]
    assert all(any(quote in (text or "") for text in texts) for quote in of_one_item(*texts))


def test_what_cannot_be_quoted_is_explained():
    assert quotes(LISTS.head(0), REVIEWS).empty
    with pytest.warns(xdcf.XdcfWarning, match="No listed item has a review"):
        assert quotes(LISTS.assign(item="x"), REVIEWS).empty
    with pytest.raises(xdcf.DataError, match="no column of text"):
        quotes(LISTS, REVIEWS.drop(columns="review"))
    with pytest.raises(xdcf.SettingError, match="max_words must be"):
        quotes(LISTS, REVIEWS, max_words=0)
