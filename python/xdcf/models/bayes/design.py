"""The features that the users' or the items' prior means regress on."""

from dataclasses import dataclass, replace
from typing import Annotated, Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Doubles, Floats, padded, zero_padded
from xdcf.data.catalogue.catalogue import REVIEWS, Catalogue
from xdcf.data.ids import Entities
from xdcf.models.bayes.chain import Slots

PROFILE_GROUP: Final = 16  # singular vectors that share a ridge
_MOST_DOMAIN_COLUMNS: Final = 30  # smaller domains share the constant, which bounds the cost


@dataclass(frozen=True)
class Profiles:
    """A linear map from whom a row has rated, and how many, to features or to traits.

    Each domain adds its part, centred on the domain's ratings. So a row that is absent from a
    domain looks like that domain's typical rater, and not like one who rated nothing there.
    """

    partners: Annotated[Floats, "items", "width"]  # only the users' map is saved
    by_log_count: Annotated[Floats, "width"]
    centres: Annotated[Floats, "domains", "width"]

    def finish(self, sums: Floats, slots: Slots) -> Floats:
        """Turn the sums of ``sum_profiles`` into the rows' values, in place."""
        log_counts = slots.sum_by_row(np.log(slots.counts)).astype(np.float32)
        sums += log_counts[:, None] * self.by_log_count
        sums -= slots.matrix().times(self.centres, slots.threads)
        return sums


def without_reviews(catalogue: Catalogue | None) -> Catalogue | None:
    """Reviews repeat an item's own ratings, which would count twice. They are the last column."""
    if catalogue is None or not (columns := [x for x in catalogue.columns if x.name != REVIEWS]):
        return None
    count = np.count_nonzero(catalogue.term_columns < len(columns))
    terms = replace(catalogue.terms.take(catalogue.terms.columns < count), column_count=int(count))
    return replace(catalogue, columns=tuple(columns), terms=terms)


@dataclass(frozen=True)
class FeatureMap:
    """What its features add to a row's prior mean, under the prior of its domain."""

    prior_of_domain: Annotated[Codes, "domains", (0, "priors")]
    by_term: Annotated[Floats, "priors", "terms", "width"]
    by_number: Annotated[Floats, "priors", "numbers", "width"]
    # The terms' mean effect, which the prior of an unknown row holds already.
    typical: Annotated[Floats, "priors", "width"]

    def effects(self, features: Catalogue, rows: Array, homes: Array, threads: int) -> Floats:
        found = np.zeros((len(rows), self.typical.shape[1]), np.float32)
        for prior, typical in enumerate(self.typical):
            mine = self.prior_of_domain[homes] == prior
            terms = features.terms.rows(rows[mine])
            numbers = np.hstack([features.dense[rows[mine]], features.vectors[rows[mine]]])
            found[mine] = terms.times(self.by_term[prior], threads)
            found[mine] += _core.product(numbers, self.by_number[prior], threads)
            found[mine] -= (terms.counts() > 0)[:, None] * typical
        return found


class DesignMatrix:
    """Columns: a constant, the profile, the domain (where rows have one), a catalogue's numbers.

    Each of the ``groups`` of columns shares a ridge. ``unknown`` holds, by domain, the features of
    a row that the fit has not seen. Each column was multiplied by its entry in ``scales``.
    """

    def __init__(
        self, slots: Slots, entities: Entities, embedding: Floats, given: Catalogue | None
    ) -> None:
        rank, domain_count = embedding.shape[1], len(slots.domain_counts)
        by_log_count = np.zeros(rank, np.float32)
        by_log_count[-1], embedding[:, -1] = 1, 0  # the profile's last column is the log count
        sums, totals = slots.sum_profiles(embedding)
        centres = totals / slots.domain_counts[:, None]
        centres[:, -1] = slots.mean_by_domain(np.log(slots.counts))
        self.profiles = Profiles(embedding, by_log_count, centres.astype(np.float32))
        profile = self.profiles.finish(sums, slots)
        unseen = _regularise_thin_rows(profile, slots.sum_by_row(slots.counts))

        # A block of columns is the rows' values, an unknown row's values, and each column's group.
        profile_groups = [*(2 + np.arange(rank - 1) // PROFILE_GROUP), 1]
        blocks: list[tuple[Array, Array, list[int]]] = [(np.ones((1, 1)), np.ones(1), [0])]
        blocks.append((profile, unseen, profile_groups))
        group = max(profile_groups) + 1
        if domain_count > 1 and not entities.shared:
            sizes = np.bincount(slots.domains, minlength=domain_count)
            largest = np.argsort(-sizes, kind="stable")[:_MOST_DOMAIN_COLUMNS]
            dummies = (np.arange(domain_count)[:, None] == largest) - sizes[largest] / sizes.sum()
            dummies[sizes == 0] = 0
            by_row = dummies.astype(np.float32)[entities.home]
            blocks.append((by_row, dummies, [group] * len(largest)))
        catalogued = () if given is None else (given.dense, given.vectors)
        for own_group, numbers in enumerate(catalogued, group + 1):
            if numbers.shape[1]:
                blocks.append((numbers, np.zeros(1), [own_group] * numbers.shape[1]))

        groups = np.unique(np.concatenate([block[2] for block in blocks]), return_inverse=True)[1]
        features = np.zeros((len(profile), padded(len(groups))), np.float32)
        unknown, start = np.zeros((domain_count, features.shape[1]), np.float32), 0
        for rows, absent, columns in blocks:
            features[:, start : start + len(columns)] = rows
            unknown[:, start : start + len(columns)] = absent
            start += len(columns)

        # Each group gets a total mean square of one, so that one prior suits every ridge.
        squares = np.einsum("ij,ij->j", features, features, dtype=np.float64)[: len(groups)]
        by_group = np.bincount(groups, squares / len(features))
        self.scales = np.where(by_group > 1e-10, np.maximum(by_group, 1e-10) ** -0.5, 0)[groups]
        features[:, : len(groups)] *= self.scales.astype(np.float32)
        unknown[:, : len(groups)] *= self.scales
        self.features, self.unknown, self.groups = features, unknown, groups.astype(np.int32)

    def profiles_to_traits(self, coefficients: Doubles, width: int, threads: int) -> Profiles:
        own, rank = self.profiles, len(self.profiles.by_log_count)
        matrix = zero_padded((self.scales[:, None] * coefficients)[1 : 1 + rank], rank, width)
        partners = _core.product(own.partners, matrix, threads)
        return Profiles(partners, own.by_log_count @ matrix, own.centres @ matrix)


def _regularise_thin_rows(profile: Floats, counts: Array) -> Floats:
    """Change the profiles of rows with few ratings or none, and return that of an unseen row."""
    # A lone thin row among busy ones would get a coefficient to itself, and escape shrinkage.
    usual = np.quantile(counts[counts > 0], 0.05) / 2
    if usual > 1:
        profile *= np.minimum(counts / usual, 1).astype(np.float32)[:, None]
    # Where rows with one rating are common, an unseen row is likely to be as thin as they are
    # (Good–Turing). Elsewhere it is a newcomer, and as likely as any rating's row to be busy.
    singles = np.count_nonzero(counts == 1) / counts.sum()
    weights = ((counts > 0) / np.maximum(counts, 1) ** 2).astype(np.float32)
    unseen = weights @ profile / weights.sum() * (singles / (singles + 0.01))
    profile[counts == 0] = unseen
    return unseen
