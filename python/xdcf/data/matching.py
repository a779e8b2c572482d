"""Finding the rows of one data set in another."""

import numpy as np

from xdcf.arrays import Mask, Offsets, lookup
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Index, Pairs
from xdcf.data.table import Table


def recoded(table: Table, index: Index) -> Pairs:
    """A table's rows in the codes of ``index``, which need not know their IDs or their domains.

    A domain that it lacks has the code one past its last. A row that names none has its item's,
    or else ``NO_DOMAIN``.
    """
    domain = np.full(len(table), NO_DOMAIN, np.int16)
    if table.domain is not None and index.has_domains:
        code_of = {name: code for code, name in enumerate(index.domains)}
        codes = [code_of.get(name, len(code_of)) for name in table.domain.names.to_pylist()]
        domain = np.array(codes, np.int16)[table.domain.codes]
    item = index.items.find(table.item, domain, "item")
    if not index.items.shared:
        domain = np.where(domain == NO_DOMAIN, lookup(index.items.home, item, NO_DOMAIN), domain)
    return Pairs(index.users.find(table.user, domain, "user"), item, domain)


def pair_keys(pairs: Pairs) -> Offsets:
    """One number for each row's user and item; negative where either is unknown."""
    return pairs.user.astype(np.int64) << 32 | pairs.item


def among(pairs: Pairs, others: Pairs) -> Mask:
    """Whether each row's user and item, both known, share a row of ``others``."""
    keys = pair_keys(pairs)
    return np.isin(keys, pair_keys(others)) & (keys >= 0)
