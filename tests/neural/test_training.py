"""Fitting: its inputs, its stops, its checkpoints and its side effects."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import xdcf
from tests.neural.corpus import TEST, TINY, TRAIN, reopened
from tests.simulate import rmse, simulate, split
from xdcf.models.neural.engine import RatingTask, ReviewNetwork, ReviewTask, Trainer, layers


def answers(model):
    return model.predict(TEST).tolist(), model.perplexity(TEST), model.loss_curve.to_dict()


@pytest.mark.parametrize("name", ["DHCD", "CFGCN", "CDL", "WordLSTM"])
def test_data_without_reviews_points_to_other_models(name):
    for frame in [TRAIN.drop(columns="review"), TRAIN.assign(review=" ")]:
        with pytest.raises(xdcf.DataError, match="CDN or BayesCF"):
            getattr(xdcf, name)().fit(frame)


def test_a_vocabulary_cut_that_leaves_nothing_says_so():
    with pytest.raises(xdcf.DataError, match="No word occurs 50 times"):
        xdcf.DHCD.as_published().fit(TRAIN.head(20))


def test_rows_without_a_review_still_train_the_ratings():
    only_books = TRAIN.assign(review=TRAIN.review.where(TRAIN.domain == "books"))
    model = xdcf.DHCD(**TINY | {"epochs": 10}, offsets=False, separate_networks=True, l2=1)
    music = TEST[TEST.domain == "music"]
    predicted = model.fit(only_books).predict(music)
    assert rmse(predicted, music.rating) < 0.85 * music.rating.std()
    assert model.generate(music, max_words=5).str.len().min() > 0


@pytest.mark.parametrize("name", ["CDN", "NCF"])
def test_the_networks_learn_tastes_that_offsets_cannot(name):
    train, test = split(simulate(120, 60, 0.6, domains=["books", "music"]))
    errors = [
        rmse(model.fit(train).predict(test), test.rating)
        for model in (getattr(xdcf, name)(threads=1, batch_size=512), xdcf.Biases())
    ]
    assert errors[0] < 0.8 * errors[1]


def test_cdl_places_a_rare_item_by_its_reviews():
    """Each item has two ratings, too few to place it, but its reviews name its genre."""
    rng = np.random.default_rng(0)
    item = np.arange(1200) // 2
    user = rng.integers(20, size=len(item))
    words = np.array(["loud fast guitars", "soft slow strings"])[item % 2]
    frame = pd.DataFrame({"user": user, "item": item, "review": words})
    train, test = split(
        frame.assign(rating=np.where(user % 2 == item % 2, 5, 1)).drop_duplicates(["user", "item"])
    )
    errors = [
        rmse(
            xdcf.CDL(threads=1, epochs=6, anchor=anchor).fit(train).predict(test, unknown="ignore"),
            test.rating,
        )
        for anchor in (10, 0)
    ]
    assert errors[0] < 0.95 * errors[1]


def test_each_task_keeps_its_own_best_epoch_and_patience_ends_the_fit(monkeypatch):
    steady = TINY | {"anneal": False, "patience": 2}
    for task, losses in [(RatingTask, [1, 2, 3, 4, 5]), (ReviewTask, [3, 2, 1, 2, 3])]:
        monkeypatch.setattr(task, "validate", lambda _, left=iter(losses): next(left))  # noqa: B008
    model = xdcf.DHCD(**steady | {"epochs": 9}).fit(TRAIN)
    assert list(model.loss_curve.index) == [1, 2, 3, 4, 5]
    assert set(model.loss_curve) == {"rating", "rating_validation", "review", "review_validation"}

    for task in (RatingTask, ReviewTask):
        monkeypatch.setattr(task, "validate", lambda _: None)
    assert model.predict(TEST).equals(xdcf.DHCD(**steady | {"epochs": 1}).fit(TRAIN).predict(TEST))
    assert model.perplexity(TEST) == xdcf.DHCD(**steady | {"epochs": 3}).fit(TRAIN).perplexity(TEST)


def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch):
    settings = TINY | {"epochs": 3}
    whole = xdcf.DHCD(**settings).fit(TRAIN)
    epoch, begun = Trainer.epoch, []

    def interrupted_once(trainer, number):
        begun.append(number)
        if begun == [0, 1, 2]:
            raise KeyboardInterrupt
        return epoch(trainer, number)

    monkeypatch.setattr(Trainer, "epoch", interrupted_once)
    model = xdcf.DHCD(**settings, checkpoint=tmp_path / "fit.checkpoint")
    with pytest.raises(KeyboardInterrupt):
        model.fit(TRAIN)
    assert answers(model.fit(TRAIN)) == answers(whole)
    assert begun == [0, 1, 2, 2]


def test_a_checkpoint_never_replaces_another_file(tmp_path):
    model = xdcf.DHCD(**TINY, checkpoint=tmp_path / "fit").fit(TRAIN)
    with pytest.raises(xdcf.ModelFileError, match="other data or settings"):
        model.fit(TRAIN.assign(review=TRAIN.review + " more"))
    model.save(tmp_path / "model")
    (tmp_path / "notes").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ["model", "notes", "missing/fit"]:
        with pytest.raises(xdcf.ModelFileError, match=name):
            model.set_params(checkpoint=tmp_path / name).fit(TRAIN)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_checkpoint_may_start_as_an_empty_file_and_is_not_replaced_by_a_model(tmp_path):
    (tmp_path / "fit").touch()
    model = xdcf.CDN(threads=1, epochs=1, checkpoint=tmp_path / "fit").fit(TRAIN)
    with pytest.raises(xdcf.ModelFileError, match="holds a checkpoint"):
        model.save(tmp_path / "fit")


def test_a_fit_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("xdcf.runtime.free_memory", lambda: 10**9)
    with pytest.raises(xdcf.MemoryLimitError, match=r"needs about 1\d\.\d+ GB.*Lower factors"):
        xdcf.CDN(layers=(4096,) * 24).fit(TRAIN)
    monkeypatch.setattr(Trainer, "epoch", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(xdcf.MemoryLimitError, match="ran out of memory"):
        xdcf.CDN().fit(TRAIN)


def test_only_fixed_word_vectors_need_gensim(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "gensim", None)
    for model in [xdcf.CDL(threads=1, epochs=1), xdcf.CharLSTM(**TINY, tie_words=False)]:
        model.fit(TRAIN)
    assert not caplog.messages
    losses = xdcf.WordLSTM(**TINY | {"epochs": 5, "batch_size": 24}).fit(TRAIN).review_losses(TEST)
    assert losses.loss.sum() < 0.6 * losses.unigram_loss.sum()
    assert "start at random" in caplog.text
    with pytest.raises(xdcf.MissingExtraError, match="pip install gensim"):
        xdcf.DHCD.as_published(min_count=2).fit(TRAIN)


def test_a_fit_follows_its_seed_and_leaves_the_global_state_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first = answers(xdcf.DHCD(**TINY, seed=1).fit(TRAIN))
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads
    with torch.no_grad():
        assert answers(xdcf.DHCD(**TINY, seed=1).fit(TRAIN)) == first
    assert answers(xdcf.DHCD(**TINY, seed=2).fit(TRAIN)) != first


@pytest.mark.parametrize("limit", [100, 2000])
def test_one_huge_review_does_not_enlarge_the_batches(limit, monkeypatch):
    sizes, forward = [], ReviewNetwork.forward

    def watch(network, branch, symbols, *more, **named):
        sizes.append(symbols.numel())
        return forward(network, branch, symbols, *more, **named)

    monkeypatch.setattr(ReviewNetwork, "forward", watch)
    huge = pd.concat([TRAIN, TEST.head(1).assign(review="good song . " * 17_000)])
    xdcf.DHCD(**TINY, max_words=limit).fit(huge).perplexity(huge)
    assert max(sizes) <= 4096


@pytest.mark.parametrize("samples", [16, None])
def test_mixed_precision_learns_what_full_precision_does(samples):
    varied = TRAIN.assign(review=[f"{text} w{n % 40}" for n, text in enumerate(TRAIN.review)])
    full, mixed = (
        xdcf.WordLSTM(**TINY, softmax_samples=samples, precision=precision)
        .fit(varied)
        .perplexity(varied)
        for precision in ("float32", "bfloat16")
    )
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.03)


def test_a_missing_gpu_stops_a_fit_but_not_a_fitted_model(tmp_path):
    with pytest.raises(xdcf.SettingError, match="CUDA devices"):
        xdcf.DHCD(device="cuda:99").fit(TRAIN)
    model = xdcf.DHCD(**TINY).fit(TRAIN)
    moved = reopened(model, tmp_path / "m.xdcf", lambda x: x["settings"].update(device="cuda:99"))
    assert moved.generate(TEST).equals(model.generate(TEST))


@pytest.mark.parametrize(
    "bad", [{"device": "tpu"}, {"layers": (8, 0)}, {"layers": 8}, {"checkpoint": 3}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(xdcf.SettingError, match=f"{next(iter(bad))} must be"):
        xdcf.CDN(**bad).fit(TRAIN)


def test_without_torch_the_model_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; import xdcf; print(xdcf.DHCD); xdcf.DHCD()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "DHCD" in done.stdout
    assert "MissingExtraError: DHCD needs the extra [neural]" in done.stderr


def test_torch_has_one_thread_only_while_the_machine_is_busy(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: passed, thread_time=lambda: worked)
    monkeypatch.setattr(layers, "time", clock)
    passed = worked = 0
    counts, turns = [], layers.sparing_cores()
    with layers.using_threads(3):
        for seconds, share in [(0, 1), (1, 0.95), (1, 0.5), (20, 1), (20, 1), (1, 1)]:
            passed, worked = passed + seconds, worked + share * seconds
            next(turns)
            counts.append(torch.get_num_threads())
    assert counts == [3, 3, 1, 1, 3, 3]
