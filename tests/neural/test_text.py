"""``generate``, ``perplexity`` and the scores of text."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import xdcf
from tests.neural.corpus import NOUNS, PLANTED, TEST, TINY, TRAIN, default_fit
from tests.simulate import WORDS, rmse

MUSIC = TRAIN[TRAIN.domain == "music"].drop_duplicates("item")[["item", "domain"]]
TEXT_MODELS = ["DHCD", "CFGCN", "WordLSTM", "CharLSTM"]


def stars_in(texts):
    return texts.str.extract(f"({'|'.join(WORDS.values())})")[0].map(
        {x: k for k, x in WORDS.items()}
    )


def test_one_fit_gives_good_ratings_and_good_text(dhcd):
    assert rmse(dhcd.predict(TEST), TEST.rating) < rmse(
        xdcf.Biases().fit(TRAIN).predict(TEST), TEST.rating
    )
    assert dhcd.perplexity(TEST) < 0.94 * default_fit("WordLSTM").perplexity(TEST)


def test_text_is_readable_and_about_its_item(dhcd):
    texts = dhcd.generate(TEST)
    assert texts.index.equals(TEST.index)
    assert texts.str.fullmatch(r"This \w+ is \w+, \w+\.").mean() > 0.9
    nouns = [NOUNS[row.domain][int(row.item[1:]) % 3] for row in TEST.itertuples()]
    assert (texts.str.split().str[1] == nouns).mean() > 0.9


def test_a_word_planted_in_one_domain_follows_its_user_to_another(dhcd):
    assert not TRAIN.review[TRAIN.domain == "music"].str.contains(PLANTED).any()
    assert dhcd.generate(MUSIC.assign(user="u7")).str.contains(PLANTED).mean() > 0.5
    assert dhcd.generate(TEST[TEST.user != "u7"]).str.contains(PLANTED).mean() < 0.03


def test_the_text_follows_the_predicted_rating_or_the_given_one(dhcd):
    said, predicted = stars_in(dhcd.generate(TEST)), dhcd.predict(TEST)
    assert said[predicted < 2.5].max() <= 3
    assert (said - predicted).abs().mean() < 0.45
    assert (stars_in(dhcd.generate(TEST, rating=1)) <= 2).mean() > 0.95


def test_recommend_explains_each_item(dhcd):
    listed = dhcd.recommend(["u1", "u7"], k=3, domain="music", explain=True)
    assert listed.generated_review.tolist() == dhcd.generate(listed).tolist()
    assert listed.generated_review.str.contains("album|song|melody").all()


def test_a_seed_fixes_the_text_and_greedy_needs_none(dhcd):
    assert dhcd.generate(TEST, seed=1).equals(dhcd.generate(TEST, seed=1))
    assert not dhcd.generate(TEST, seed=1).equals(dhcd.generate(TEST, seed=2))
    greedy = dhcd.generate(TEST, temperature=0, seed=1)
    assert greedy.equals(dhcd.generate(TEST, temperature=0, seed=2))
    assert greedy.iloc[9] == dhcd.generate(TEST.iloc[[9]], temperature=0).iloc[0]


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_every_model_of_text_keeps_the_same_rules(name, dhcd, tmp_path):
    # Most words here are unknown, so the marker for them is what the model would most like to say.
    rare = TRAIN.assign(review=[f"{text} a{n} b{n} c{n}" for n, text in enumerate(TRAIN.review)])
    model = getattr(xdcf, name)(**TINY).fit(rare)
    assert model.vocabulary == dhcd.vocabulary
    assert model.review_losses(TEST).words.equals(dhcd.review_losses(TEST).words)
    texts = model.generate(TEST, temperature=2, top_p=1, max_words=5)
    assert not texts.str.contains("<|>").any()
    assert texts.str.split().str.len().between(1, 5).all()
    assert len(model.generate(TEST.head(0))) == 0

    model.save(tmp_path / "model.xdcf")
    opened = xdcf.load(tmp_path / "model.xdcf")
    assert opened.generate(TEST, max_words=8).equals(model.generate(TEST, max_words=8))
    assert opened.perplexity(TEST) == model.perplexity(TEST)


def test_perplexity_is_the_mean_over_reviews_and_not_over_words(dhcd):
    rows = TEST.head(3).assign(review=["this is", "this song is good , good , good , good .", None])
    alone = [dhcd.perplexity(rows.iloc[[row]]) for row in (0, 1)]
    assert dhcd.perplexity(rows) == pytest.approx(np.sqrt(np.prod(alone)), rel=1e-5)


def test_perplexity_never_sees_a_test_rating(dhcd):
    shuffled = TEST.assign(rating=np.random.default_rng(0).permutation(TEST.rating))
    assert dhcd.perplexity(shuffled) == dhcd.perplexity(TEST)
    assert dhcd.perplexity(TEST.drop(columns="rating")) == dhcd.perplexity(TEST)


def test_a_character_model_reports_by_word_and_by_character():
    model = xdcf.CharLSTM(threads=1, epochs=5, hidden_size=32).fit(TRAIN)
    row = TEST.head(1).assign(review="this song is good")
    by_word, by_character = model.perplexity(row), model.perplexity(row, per="symbol")
    assert by_word**5 == pytest.approx(by_character**19)
    rows = model.review_losses(TEST)
    assert rows.loss.sum() < 0.6 * rows.unigram_loss.sum()


def test_test_text_reaches_neither_the_vocabulary_nor_word2vec(monkeypatch):
    from gensim.models import Word2Vec

    read, train = [], Word2Vec.train

    def watch(self, sentences, **settings):
        read.extend(sentences)
        return train(self, sentences, **settings)

    monkeypatch.setattr(Word2Vec, "train", watch)
    everything = xdcf.read(pd.concat([TRAIN, TEST.assign(review="secret words , secret words")]))
    model = xdcf.DHCD(**TINY, patience=None).fit(everything.take(np.arange(len(TRAIN))))
    model.perplexity(everything)
    assert not {"secret", "words"} & set(model.vocabulary)
    said = sorted("".join(model.vocabulary[code - 2] for code in codes[:-1]) for codes in read)
    assert said == sorted(TRAIN.review.str.lower().str.replace(" ", ""))


def test_unknown_ids_get_text_from_the_prior(dhcd):
    pairs = pd.DataFrame({"user": ["zoe"] * 20, "item": "unheard", "domain": "music"})
    with pytest.warns(xdcf.XdcfWarning, match="unknown user"):
        assert dhcd.generate(pairs).str.contains("album|song|melody").mean() > 0.8


def test_threads_share_one_model_and_leave_torch_as_it_was(dhcd):
    def answers(_):
        return dhcd.generate(TEST).tolist(), dhcd.perplexity(TEST), dhcd.predict(TEST).tolist()

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(answers, range(8))) == [answers(0)] * 8
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_bad_arguments_are_named(dhcd):
    for name, value in [("top_p", 0), ("temperature", -1), ("max_words", 10**9), ("seed", "x")]:
        with pytest.raises(xdcf.SettingError, match=f"{name} must be"):
            dhcd.generate(TEST, **{name: value})
    with pytest.raises(xdcf.DataError, match="off the model's scale"):
        dhcd.generate(TEST, rating=9)
    with pytest.raises(xdcf.DataError, match="no review column"):
        dhcd.perplexity(TEST.drop(columns="review"))
    with pytest.raises(xdcf.DataError, match="None of these rows has a review"):
        dhcd.perplexity(TEST.assign(review=" "))
    with pytest.raises(xdcf.UnsupportedError, match="follows no rating"):
        default_fit("WordLSTM").generate(TEST, rating=1)
    with pytest.raises(xdcf.UnsupportedError, match="predicts no ratings"):
        default_fit("WordLSTM").predict(TEST)


def test_text_scores_match_a_worked_example():
    real = ["Один два три четыре пять", None, "one two three four five"]
    scores = xdcf.text_scores(["один два три четыре шесть"] * 3, real)
    assert scores["bleu"] == pytest.approx(100 * (4 / 10 * 3 / 8 * 2 / 6 * 1 / 4) ** 0.25)
    assert scores[["rouge_1", "rouge_2", "rouge_l"]].tolist() == pytest.approx([40, 37.5, 40])
    assert scores["distinct"] == 0.5
    with pytest.raises(xdcf.DataError, match="1 generated texts for 3"):
        xdcf.text_scores(["one"], real)
