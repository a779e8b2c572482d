"""The maths: causality, gradients, the paper's architecture and the sampled softmax."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch

import xdcf
from tests.neural.corpus import TEST, TINY, TRAIN, InspectedDHCD
from xdcf.data.reading.api import read_table
from xdcf.models.neural.engine.review_network import SampledSoftmax, choose, exact_losses, repeats
from xdcf.models.neural.engine.review_task import symbol_losses
from xdcf.models.neural.engine.trainer import Trainer


def published(**settings):
    return InspectedDHCD.as_published(threads=1, epochs=1, min_count=2, **settings)


def word_losses(model, text):
    pairs = model.index.encode(read_table(TEST.head(1)))
    corpus = model.learned.writer.vocabulary.encode(pa.array([text], pa.large_string()))
    ((_, losses),) = symbol_losses(model.learned.writer.network("cpu"), pairs, corpus)
    return losses[:, 0]


@pytest.fixture(scope="module")
def paper():
    return published().fit(TRAIN.iloc[::4])


@pytest.fixture(scope="module")
def large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xdcf.models.neural.text_model.LARGE_CORPUS", 0)
        model = InspectedDHCD(**TINY).fit(TRAIN)
    assert model.learned.writer.weights["styles"].any()
    assert model.generate(TEST.head(3)).str.len().all()
    return model


@pytest.fixture(params=["dhcd", "large", "paper"])
def model(request):
    return request.getfixturevalue(request.param)


def test_a_words_probability_does_not_change_with_later_words(model):
    first, second = (word_losses(model, f"this song is {end}") for end in ("good .", ", is"))
    np.testing.assert_array_equal(first[:3], second[:3])
    assert first[3] != second[3]


def test_the_probabilities_of_all_next_words_sum_to_one(model):
    """They would not if a word could see itself in the input."""
    endings = [*model.vocabulary, "unheard", ""]
    total = sum(np.exp(-word_losses(model, f"this song is {word}")[3]) for word in endings)
    assert total == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("silenced", ["rating_weight", "review_weight"])
@pytest.mark.parametrize(
    "make", [partial(published, hidden_size=16, batch_size=96), partial(xdcf.DHCD, **TINY)]
)
def test_each_task_alone_gives_every_user_and_item_a_gradient(make, silenced, monkeypatch):
    moved, update = {}, Trainer.update

    def watch(trainer, done):
        for name, weight in trainer.network.named_parameters():
            if weight.grad is not None and weight.ndim == 2:
                moved[name] = moved.get(name, False) | weight.grad.to_dense().any(dim=1).numpy()
        update(trainer, done)

    monkeypatch.setattr(Trainer, "update", watch)
    model = make(l2=0, network_l2=0, **{silenced: 0}).fit(TRAIN)
    for table in ["users", "items"]:
        unknown, *known = moved[f"review.vectors.{table}"]
        assert all(known)
        assert not unknown
    side = "rating" if silenced == "review_weight" else "review"
    own = [rows for name, rows in moved.items() if name.startswith(side)]
    assert all(rows.any() for rows in own)
    assert ("review.words" in moved) == model.tie_words


def test_as_published_is_the_papers_architecture(paper):
    settings = xdcf.DHCD.as_published().get_params()
    stated = {"min_count": 50, "learning_rate": 1e-4, "epochs": 50, "l2": 0.01, "network_l2": 0.01}
    assert settings | stated | {"rating_weight": 1, "review_weight": 1} == settings

    learned, words = paper.learned, len(paper.vocabulary) + 2
    assert learned.trust == 1
    assert not learned.prior.offsets.user.any()
    assert learned.network().tastes is None
    assert len(learned.network().towers) == 2
    for tower in learned.network().towers:
        assert [x.weight.shape for x in tower] == [(64, 40), (32, 64), (16, 32), (8, 16), (1, 8)]
    writer = learned.writer.network("cpu")
    assert len(writer.branches) == 2
    for branch in writer.branches:
        lstm = branch.lstm
        assert (lstm.input_size, lstm.hidden_size, lstm.num_layers) == (50 + 20 + 20, 128, 2)
        assert branch.output.weight.shape == (words, 128)
    assert torch.equal(writer.vectors.users, learned.network().vectors.users)


def test_each_domain_goes_through_its_own_networks():
    model = published(hidden_size=16, batch_size=96).fit(TRAIN)
    before = model.predict(TEST), model.review_losses(TEST).loss
    model.learned.network().towers[1][-1].bias -= 0.1
    model.learned.writer.network("auto").branches[1].bias[0] += 1
    for old, new in zip(before, [model.predict(TEST), model.review_losses(TEST).loss], strict=True):
        assert ((old != new) == (TEST.domain == "music")).all()


def test_the_sampled_softmax_estimates_the_full_one_and_rests_where_it_does():
    rng = np.random.default_rng(0)
    counts = 1e4 / np.arange(1, 501)
    truth = counts * rng.lognormal(0, 0.7, 500)
    truth /= truth.sum()
    softmax, features, weights = (
        SampledSoftmax(counts, 64),
        torch.zeros(601, 2),
        torch.zeros(500, 2),
    )

    def mean_gradient(probabilities):
        bias = torch.tensor(np.log(probabilities), dtype=torch.float32, requires_grad=True)
        for _ in range(60):
            targets = rng.choice(500, 601, p=truth)
            losses = softmax.losses(features, weights, bias, targets, rng.random()).mean()
            exact = exact_losses(features, weights, bias, targets).mean()
            assert losses.item() == pytest.approx(exact.item(), rel=0.03)
            (losses / 60).backward()
        return bias.grad[100:].sum().item()

    assert abs(mean_gradient(truth)) < 0.006
    assert mean_gradient(truth * np.where(np.arange(500) < 100, 1, 2)) > 0.1


def test_top_p_draws_from_the_nucleus_in_proportion():
    logits = torch.tensor([0.05, 0.4, 0.15, 0.1, 0.3]).log().expand(20_000, -1)

    def shares(temperature, top_p):
        drawn = choose(logits, temperature, top_p, np.random.default_rng(0))
        return np.bincount(drawn.numpy(), minlength=5) / len(drawn)

    np.testing.assert_allclose(shares(1, 0.8), np.array([0, 0.4, 0.15, 0, 0.3]) / 0.85, atol=0.01)
    squares = np.array([0.05, 0.4, 0.15, 0.1, 0.3]) ** 2
    np.testing.assert_allclose(shares(0.5, 1), squares / squares.sum(), atol=0.01)
    assert shares(0, 1)[1] == shares(1, 1e-6)[1] == 1


def test_only_a_run_said_before_is_a_repeat():
    written = np.array([[5, 6, 7, 8, 9, 5, 6, 7], [4, 6, 7, 8, 9, 5, 6, 7]])
    assert [part.tolist() for part in repeats(written, 3)] == [[0], [8]]
