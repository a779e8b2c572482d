"""Factors by weighted alternating least squares (Hu, Koren and Volinsky, 2008).

Only the items' factors are kept. A user's are solved from the history whenever they are needed.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Floats, Levels, Mask, owners, padded, zero_padded
from xdcf.ranking.parts import Embeddings, Signal, SignalData, Solver
from xdcf.ranking.shards import Shard, add_each

# Chosen by their NDCG on validation rows (bench/README.md).
_RANKS: Final = (32, 64, 128)
_OWN_RANKS: Final = (64, 32)  # the most for a domain by itself: among two, and among more
_MANY_EVENTS: Final = 300_000  # fewer gain nothing from the highest rank
# Each user and item costs the square of the rank. Their sum is bounded, by event and in all.
_WORK: Final = (4500, 4.5e8)
_CONFIDENCE_MASS: Final = 0.08  # the confidence times the share of all pairs that are seen
_CONFIDENCE_AN_ITEM: Final = 2.0  # the most for each item of an average history
_CONFIDENCE_RANGE: Final = (2, 50)
_RIDGE_SHARE: Final = 1.0  # of the strength that chance alone would give a factor
_RIDGE_POWER: Final = 0.55  # of the confidence
_JOINT_RIDGE: Final = 3  # where domains have their own factors, the joint ones only link them
_ROUNDS: Final = 5
_LATER_ROUNDS: Final = 2  # from an earlier fit's factors
_OWN_ROUNDS: Final = 2  # from the joint factors
_ITEM_STEPS: Final = 2  # of conjugate gradients in each round

# A domain with this share of the events has a group of its own. So there are at most four groups.
_GROUP_SHARE: Final = 0.251


def fit(data: SignalData) -> Signal:
    if "als" in data.previous:
        old, count = data.previous["als"].embeddings["factors"], len(data.members)
        groups = np.pad(_solver(old).groups, (0, count - len(old.items)))
        items = zero_padded(old.items, count, old.items.shape[1])  # zeros for the new ones
        als = Embeddings(items, replace(_solver(old), groups=groups))
        rounds = 1 if data.is_update else _LATER_ROUNDS
    else:
        als, rounds = _start(data), _ROUNDS
    als = _improved(data, als, rounds)
    own = {"own_factors": _of_each_domain(data, als.items)} if data.stats.own_domains else {}
    return Signal(embeddings={"factors": als, **own})


def _of_each_domain(data: SignalData, joint: Floats) -> Embeddings:
    """The factors that each domain would have alone, in dimensions of its own, which take turns."""
    count, confidence = len(data.stats.own_domains), 0.0
    rank = min(joint.shape[1], _OWN_RANKS[count > 2])
    items, grams = (np.zeros((x, count * rank), "f4") for x in (len(joint), count * rank))
    for place, domain in enumerate(data.stats.own_domains):
        inside, turn = data.domains == domain, slice(place, None, count)
        shards = data.shards.map(_within, inside)
        own = replace(data, shards=shards, domains=0 * data.domains[inside])
        als = _improved(own, _start(own, joint[inside, :rank]), _OWN_ROUNDS)
        items[inside, turn], grams[turn, turn] = als.items, _solver(als).grams[1].reshape(rank, -1)
        confidence += _solver(als).confidence / count
    groups, grams = np.zeros(len(items), np.uint8), np.array([grams.ravel()] * 2)
    return Embeddings(items, Solver(groups, grams, confidence, 0), blocks=count)


def _within(shard: Shard, items: Mask) -> Shard:
    """Only these items and their users, both numbered afresh."""
    events = shard.histories.take(shard.counted & items[shard.histories.item])
    codes = np.cumsum(items, dtype=np.int32) - 1
    events = replace(events, starts=np.unique(events.starts), item=codes[events.item])
    return Shard(events, int(items.sum()), shard.threads)


def _improved(data: SignalData, als: Embeddings, rounds: int) -> Embeddings:
    for _ in range(rounds):
        als = _rotated(_improved_items(data, als), _solver(als), data.threads)
    return als


def _solver(als: Embeddings) -> Solver:
    assert als.solver is not None
    return als.solver


def _start(data: SignalData, factors: Floats | None = None) -> Embeddings:
    """From these ``factors``, or else from noise."""
    users, user_count = data.item_users, max(data.shards.total(_active_users), 1)
    pairs, items = max(float(users.sum()), 1), max(int(np.count_nonzero(users)), 1)
    history = max(pairs / user_count, 1)
    affordable = max(_WORK[0] * data.event_count, _WORK[1]) / (user_count + items)
    ranks = [x for x in _RANKS[: 2 + (data.event_count > _MANY_EVENTS)] if x * x <= affordable]
    rank = padded(min(max(ranks, default=_RANKS[0]), user_count, items))
    wanted = min(_CONFIDENCE_MASS * items / history, _CONFIDENCE_AN_ITEM * history)
    confidence = float(np.clip(wanted, *_CONFIDENCE_RANGE))
    ridge = _RIDGE_SHARE * confidence**_RIDGE_POWER * (history**0.5 + (pairs / items) ** 0.5)

    is_large = np.bincount(data.domains, users) >= _GROUP_SHARE * pairs
    large_domain = np.where(is_large[data.domains], data.domains, -1)  # the others share a group
    groups = np.unique(large_domain, return_inverse=True)[1].astype(np.uint8)
    if factors is None and len(data.stats.own_domains) > 1:
        # A ridge past a factor's strength erases it, so this stays at half of the strongest.
        strongest = confidence * (history * float(np.square(users).sum()) / pairs) ** 0.5
        ridge = max(ridge, min(_JOINT_RIDGE * ridge, strongest / 2))
    shape = (len(users), rank) if factors is None else factors.shape
    start = np.random.default_rng([data.seed, 3]).random(shape, np.float32) - 0.5
    start *= np.sqrt(12 * ridge * users / pairs, dtype=np.float32)[:, None]
    if factors is not None:  # a dimension of zeros would stay so
        start = factors + 0.1 * start
    return _rotated(start, Solver(groups, start[:0], confidence, ridge), data.threads)


def _rotated(items: Floats, solver: Solver, threads: int) -> Embeddings:
    """On their principal axes, where the equations are nearly diagonal, and with their solver."""
    group_count, rank = int(solver.groups.max()) + 1, items.shape[1]
    parts = [items] if group_count == 1 else (items[solver.groups == x] for x in range(group_count))
    grams = np.array([_core.cross_product(part, part, threads) for part in parts])
    axes = np.linalg.eigh(grams.sum(axis=0))[1][:, ::-1]
    in_set = np.arange(2**group_count)[:, None] >> np.arange(group_count) & 1
    by_set = np.tensordot(in_set, axes.T @ grams @ axes, 1) + solver.ridge * np.eye(rank)
    solver = replace(solver, grams=by_set.reshape(len(by_set), -1).astype(np.float32))
    return Embeddings(_core.product(items, axes.astype(np.float32), threads), solver)


def _improved_items(data: SignalData, als: Embeddings) -> Floats:
    solver = _solver(als)
    solved, extra = data.shards.map(_solve_users, als), solver.confidence - 1
    grams, sizes = solved.total(_user_grams, solver.groups, add=add_each)
    rank, users = als.items.shape[1], data.item_users
    descent = SimpleNamespace(  # as ``ItemDescent`` in als.hpp
        groups=solver.groups,
        grams=(grams + solver.ridge * np.eye(rank)).reshape(len(grams), -1).astype(np.float32),
        ridge=solver.ridge,
        loads=(1 + extra * users / np.maximum(sizes, 1)[solver.groups]).astype(np.float32),
        strengths=np.einsum("gkk->gk", grams).astype(np.float32, order="C"),
        factors=als.items * (users > 0)[:, None],
        residuals=np.empty_like(als.items),
        directions=np.empty_like(als.items),
    )
    sums = solved.total(_sum_over_users, descent.factors, -solver.confidence, extra)
    _core.step_items(descent, sums, True, data.threads)
    for _ in range(_ITEM_STEPS):
        sums = solved.total(_sum_over_users, descent.directions, 0, extra)
        _core.step_items(descent, sums, False, data.threads)
    return descent.factors


def _solve_users(shard: Shard, als: Embeddings) -> tuple[Shard, Floats]:
    return shard, _core.solve_users(als, shard.by_user, shard.threads)


def _user_grams(solved: tuple[Shard, Floats], groups: Levels) -> tuple[np.ndarray, np.ndarray]:
    """For each group, the Gram matrix and the number of the users who have entered it."""
    (shard, users), parts = solved, [solved[1]]
    if groups.any():
        entered = np.zeros((groups.max() + 1, len(users)), bool)
        entered[groups[shard.by_user.columns], owners(shard.by_user.starts)] = True
        parts = [users[inside] for inside in entered]
    grams = [_core.cross_product(part, part, shard.threads) for part in parts]
    return np.array(grams), np.array([len(part) for part in parts])


def _sum_over_users(solved: tuple[Shard, Floats], at: Floats, base: float, slope: float) -> Floats:
    shard, users = solved
    return _core.sum_over_users(shard.by_item, users, at, base, slope, shard.threads)


def _active_users(shard: Shard) -> int:
    return int(np.count_nonzero(shard.histories.counts()))
