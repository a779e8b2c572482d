"""The features that the users' or the items' prior means regress on."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Doubles, Floats, Mask, embed, padded
from xdcf.data.ids import Entities
from xdcf.data.sparse import Sparse
from xdcf.models.bayes.chain import Slots
from xdcf.models.bayes.singular_vectors import singular_vectors
from xdcf.models.training import Training

_DAMPING: Final = 0.25  # the power of their counts by which busy users and items are scaled down
_PROFILE_GROUP: Final = 16  # singular vectors that share a ridge
_MOST_DOMAIN_COLUMNS: Final = 30  # smaller domains share the constant, which bounds the cost


def embed_users_and_items(
    train: Training, large: Mask, rank: int, seed: int, threads: int
) -> tuple[Floats, Floats]:
    """Singular vectors of who rated what, for users and for items.

    Each large domain gets its own, so that another cannot crowd them out. The rest share theirs.
    """
    rows = train.rows
    whole = Sparse(rows.starts, rows.item, train.item_count)
    parts = [whole]
    if large.sum() > 1:
        parts = [whole.take(rows.domain == domain) for domain in np.flatnonzero(large)]
        if (rest := ~large[rows.domain]).any():
            parts.append(whole.take(rest))
    rank = max(min(rank, 2 * rank // len(parts)) // _PROFILE_GROUP, 1) * _PROFILE_GROUP
    found = [
        singular_vectors(part, part.transposed(threads), rank, _DAMPING, seed, threads)
        for part in parts
    ]
    users, items = (np.hstack(each) for each in zip(*found, strict=True))
    return users, items


@dataclass(frozen=True)
class Profiles:
    """A linear map from whom a row has rated, and how many, to features or to traits.

    Each domain adds its part, centred on the domain's ratings. So a row that is absent from a
    domain looks like that domain's typical rater, and not like one who rated nothing there.
    """

    partners: Floats  # a row for each partner
    by_log_count: Floats
    centres: Floats  # by domain

    @classmethod
    def centred(
        cls,
        observations: _core.Observations,
        of_users: bool,
        slots: Slots,
        embedding: Floats,
        threads: int,
    ) -> tuple[Self, Floats]:
        """The map whose last column is the log count, and the features that it gives these rows."""
        by_log_count = np.zeros(embedding.shape[1], np.float32)
        by_log_count[-1], embedding[:, -1] = 1, 0
        sums, totals = observations.sum_profiles(of_users, embedding, threads)
        centres = (
            totals / np.maximum(np.bincount(slots.domains, slots.counts, len(totals)), 1)[:, None]
        )
        centres[:, -1] = slots.mean_by_domain(np.log(slots.counts), len(totals))
        profiles = cls(embedding, by_log_count, centres.astype(np.float32))
        return profiles, profiles.finish(sums, slots, threads)

    def finish(self, sums: Floats, slots: Slots, threads: int) -> Floats:
        """Turn the sums of ``sum_profiles`` into the rows' values, in place."""
        sums += slots.by_row(np.log(slots.counts)).astype(np.float32)[:, None] * self.by_log_count
        sums -= _core.sum_rows(slots.starts, slots.domains.astype(np.int32), self.centres, threads)
        return sums

    def then(self, matrix: Floats, threads: int) -> Self:
        partners = _core.product(self.partners, matrix, threads)
        return type(self)(partners, self.by_log_count @ matrix, self.centres @ matrix)


@dataclass(frozen=True)
class Design:
    """Columns: a constant, the profile, the domain (where rows have one), a catalogue's numbers."""

    features: Floats
    groups: Codes
    unknown: Floats  # by domain, the features of a row that the fit has not seen
    profiles: Profiles
    scales: Doubles  # by which each column was multiplied

    @classmethod
    def of(
        cls,
        observations: _core.Observations,
        of_users: bool,
        slots: Slots,
        entities: Entities,
        embedding: Floats,
        numbers: tuple[Floats, ...],
        threads: int,
    ) -> Self:
        profiles, profile = Profiles.centred(observations, of_users, slots, embedding, threads)
        counts, domain_count = slots.by_row(slots.counts), len(profiles.centres)
        # A lone thin row among busy ones would get a coefficient to itself, and escape shrinkage.
        usual = np.quantile(counts[counts > 0], 0.05) / 2
        if usual > 1:
            profile *= np.minimum(counts / usual, 1).astype(np.float32)[:, None]
        # Where rows with one rating are common, an unseen row is likely to be as thin as they are
        # (Good–Turing). Elsewhere it is a newcomer, and as likely as any rating's row to be busy.
        singles = np.count_nonzero(counts == 1) / counts.sum()
        weights = ((counts > 0) / np.maximum(counts, 1) ** 2).astype(np.float32)
        thin = weights @ profile / weights.sum() * (singles / (singles + 0.01))
        profile[counts == 0] = thin

        rank = profile.shape[1]
        blocks: list[tuple[Array, Array, list[int]]] = [(np.ones((1, 1)), np.ones(1), [0])]
        blocks.append((profile, thin, [*(2 + np.arange(rank - 1) // _PROFILE_GROUP), 1]))
        group = max(blocks[1][2])
        if domain_count > 1 and not entities.shared:
            sizes = np.bincount(slots.domains, minlength=domain_count)
            largest = np.argsort(-sizes, kind="stable")[:_MOST_DOMAIN_COLUMNS]
            table = (np.arange(domain_count)[:, None] == largest) - sizes[largest] / sizes.sum()
            table[sizes == 0] = 0
            blocks.append(
                (table.astype(np.float32)[entities.home], table, [group + 1] * len(largest))
            )
        for place, given in enumerate(numbers, group + 2):
            if given.shape[1]:
                blocks.append((given, np.zeros(1), [place] * given.shape[1]))

        groups = np.unique(np.concatenate([block[2] for block in blocks]), return_inverse=True)[1]
        features = np.zeros((len(counts), padded(len(groups))), np.float32)
        unknown, start = np.zeros((domain_count, features.shape[1]), np.float32), 0
        for rows, absent, columns in blocks:
            features[:, start : start + len(columns)] = rows
            unknown[:, start : start + len(columns)] = absent
            start += len(columns)

        # Each group gets a total mean square of one, so that one prior suits every ridge.
        squares = np.einsum("ij,ij->j", features, features, dtype=np.float64)[: len(groups)]
        totals = np.bincount(groups, squares / len(features))
        scales = np.where(totals > 1e-10, np.maximum(totals, 1e-10) ** -0.5, 0)[groups]
        features[:, : len(groups)] *= scales.astype(np.float32)
        unknown[:, : len(groups)] *= scales
        return cls(features, groups.astype(np.int32), unknown, profiles, scales)

    def profiles_to_traits(self, coefficients: Doubles, width: int, threads: int) -> Profiles:
        rank = len(self.profiles.by_log_count)
        matrix = (self.scales[:, None] * coefficients)[1 : 1 + rank]
        return self.profiles.then(embed(matrix, rank, width), threads)
