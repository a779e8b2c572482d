"""What is known about items, or users, as terms and vectors that models can learn from."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy
from numpy.typing import NDArray

from xdcf import _core, arrays
from xdcf.arrays import Array, Codes, Floats, Mask, lookup, places_within, starts_of, unit_rows
from xdcf.data.catalogue.column import Column, Encoded
from xdcf.data.catalogue.values import as_numbers, kind_of, named_columns, of_one_type, plain_word
from xdcf.data.index import Index, Role
from xdcf.data.sparse import Sparse
from xdcf.errors import DataError, warn
from xdcf.messages import listed
from xdcf.storage.shapes import Sizes, compressed, require, shaped

Reviews: TypeAlias = tuple[Codes, pa.Array]  # each one's item, and its text
REVIEWS: Final = "(reviews)"  # the name of the column that is made of an item's reviews
# So much of an item's reviews describes it. The bounds keep the cost in step with the items.
_MOST_REVIEWS: Final = 20
_LONGEST_REVIEW: Final = 1000
# All numbers together count half as much as a category: items are less alike by price than by kind.
_NUMBERS_SHARE: Final = 0.5
_LANDMARKS: Final = 1024
_NEAREST_LANDMARKS: Final = 8


@dataclass(frozen=True)
class Catalogue:
    """One row for each code of the items, or of the users.

    Text, tags, categories and binned numbers are ``terms``, weighted by TF-IDF. Each input column
    has a fixed share of a row, and rows have unit length or are empty.
    """

    role: Role
    columns: tuple[Column, ...]  # the encoder
    terms: Sparse
    dense: Floats  # numbers and dates, standardised; 0 where missing
    vectors: Floats  # embeddings, centred, each with a mean squared length near 1; 0 where missing
    stored: NDArray[np.uint8]  # ``table`` in Arrow's stream format
    product: str = ""  # the column that groups variants
    # Where markets have their own rows for an item: each one's columns that differ, as ``stored``.
    markets: tuple[NDArray[np.uint8], ...] = ()

    @classmethod
    def of(
        cls, role: Role, table: pa.Table | None, row_of: Array, reviews: Reviews | None = None
    ) -> Self:
        """Fit an encoder, and encode every row with it.

        Args:
            role: Whom the rows describe. Only items keep their raw columns.
            table: The columns of features, without the IDs.
            row_of: For each code, its row of ``table``, or -1.
            reviews: They become one more column of text.
        """
        table = pa.table({}) if table is None else table
        given = _by_code(table, row_of)
        categorical = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        fitted = []
        for name, values in given.items():
            with _naming(role, name):
                fitted.append(Column.fit(name, kind_of(name, values, name in categorical), values))
        if reviews is not None:
            fitted.append(Column.fit(REVIEWS, "text", _joined_reviews(*reviews, len(row_of))))
        return cls._assembled(role, fitted, given, len(row_of))

    def extended(
        self, table: pa.Table | None, row_of: Array, reviews: Reviews | None = None
    ) -> Self:
        """Encode new or changed rows with the saved encoder. The arguments are those of ``of``.

        Columns that ``table`` lacks keep their values. Reviews describe only items that had none.
        """
        changed = np.flatnonzero(row_of >= 0)
        given = {} if table is None else _by_code(table, row_of[changed])
        known = [column.name for column in self.columns if column.name != REVIEWS]
        if unknown := [name for name in given if name not in known]:
            found = f"{self.role}_features has the columns {unknown[:10]}, but the model was fitted"
            message = f"{found} with {known[:20]}. Rename them, or fit again to use them."
            if len(unknown) == len(given):
                raise DataError(message)
            warn(message)
        parts = []
        for column, part in self._parts():
            if column.name == REVIEWS and reviews is not None:
                bare = np.flatnonzero(np.diff(part.terms.indptr) == 0)
                texts = _joined_reviews(*reviews, len(self)).take(bare)
                part = _with_rows(part, bare, column.encode(texts))
            elif column.name in given:
                with _naming(self.role, column.name):
                    part = _with_rows(part, changed, column.encode(given[column.name]))
            parts.append((column, part))
        raw = self._changed({name: given[name] for name in given if name in known}, changed)
        return replace(
            self._assembled(self.role, parts, raw, len(self)),
            product=self.product,
            markets=self.markets,
        )

    def with_values(self, table: pa.Table, row_of: Array) -> Self:
        """With these values for rules and display. A new column gets an encoder that is unused."""
        changed, known = np.flatnonzero(row_of >= 0), {column.name for column in self.columns}
        spelt = {plain_word(name): name for name in sorted(known - {*table.column_names})}
        given = _by_code(table, row_of[changed])
        given = {x if x in known else spelt.get(plain_word(x), x): y for x, y in given.items()}
        new = [Column(name, "other") for name in given if name not in known]
        raw = self._changed(given, changed, [column.name for column in new])
        return replace(self, columns=(*self.columns, *new), stored=_serialised(raw))

    def with_markets(self, markets: Iterable[Self]) -> Self:
        """With what differs in these catalogues of the same rows, one for each domain."""
        own, names = self.table, self.table.column_names
        tables = (x.table.select([y for y in x.table.column_names if y in names]) for x in markets)
        differing = [{x: t[x] for x in t.column_names if not t[x].equals(own[x])} for t in tables]
        return replace(self, markets=tuple(map(_serialised, differing)) if any(differing) else ())

    def in_market(self, domain: int) -> Self:
        """As rules and lists see it there."""
        if not self.markets:
            return self
        columns = named_columns(self.table) | named_columns(_opened(self.markets[domain]))
        return replace(self, stored=_serialised(columns), markets=())

    def rows(self, codes: Array) -> Self:
        """Row ``r`` of the result is row ``codes[r]`` of this one, or empty where that is -1."""
        dense, vectors = lookup(self.dense, codes), lookup(self.vectors, codes)
        terms, stored = self.terms.rows(codes), _serialised(_by_code(self.table, codes))
        markets = tuple(_serialised(_by_code(_opened(each), codes)) for each in self.markets)
        return replace(
            self, terms=terms, dense=dense, vectors=vectors, stored=stored, markets=markets
        )

    def __len__(self) -> int:
        return len(self.terms)

    @cached_property
    def term_columns(self) -> Codes:
        """For each term, the place in ``columns`` of the column that it came from."""
        counts = [column.term_count for column in self.columns]
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    @cached_property
    def embedding(self) -> Floats:
        """``vectors`` with rows of unit length, for cosines."""
        return unit_rows(self.vectors)

    def landmarks(self, seed: int, threads: int) -> Sparse:
        """Each embedding as terms: its nearest few among some rows picked as landmarks."""
        vectors = self.embedding
        picked = np.random.default_rng([seed, 5]).permutation(np.flatnonzero(vectors.any(axis=1)))
        picked = picked[:_LANDMARKS]
        shape = vectors.shape[1], arrays.padded(len(picked))
        landmarks = arrays.zero_padded(vectors[picked].T, *shape)
        nearest = [
            _core.top_k(_core.product(block, landmarks, threads), _NEAREST_LANDMARKS, threads)
            for block in np.array_split(vectors, len(vectors) // 8192 + 1)
        ]
        columns, cosines = (np.concatenate(parts) for parts in zip(*nearest, strict=True))
        weights = unit_rows(cosines.clip(0) ** 2)
        near = weights > 0
        return Sparse(starts_of(near.sum(axis=1)), columns[near], landmarks.shape[1], weights[near])

    @cached_property
    def described(self) -> Mask:
        """Whether anything is known about each row."""
        return (self.terms.counts() > 0) | self.dense.any(axis=1) | self.vectors.any(axis=1)

    @cached_property
    def table(self) -> pa.Table:
        """The items' columns as they were given, but for embeddings: one row for each code."""
        return _opened(self.stored)

    def column(self, name: str) -> pa.Array:
        """One column of ``table``."""
        if name not in (names := self.table.column_names):
            near = [x for x in names if plain_word(str(name)) in plain_word(x)]
            others = listed([*dict.fromkeys(near + names)])
            raise DataError(f"The catalogue has no column {name!r}. It has {others}.")
        column = self.table[name]  # combining copies even a single chunk
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def groups(self, name: str) -> Codes:
        """A code for each row's value in a column, or -1 for a blank."""
        if pa.types.is_nested((values := self.column(name)).type):
            problem = f"The column {name!r} holds lists"
            raise DataError(f"{problem}, and a group needs one value an item.")
        text = values.cast(pa.large_string())
        is_blank = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(["", "nan"], text.type))
        return pc.if_else(is_blank, None, text).dictionary_encode().indices.fill_null(-1).to_numpy()

    def products(self, index: Index) -> Codes | None:
        """By item, the first of its domain with its ``product``. None if each stands alone."""
        if not self.product:
            return None
        groups, codes = self.groups(self.product), np.arange(len(self), dtype=np.int32)
        homes = index.items.home.astype(np.int64) * (not index.items.shared)
        keys = np.where(groups < 0, ~codes, homes << 32 | groups)
        firsts, places = np.unique(keys, return_index=True, return_inverse=True)[1:]
        return codes[firsts[places]] if len(firsts) < len(codes) else None

    def summary(self) -> tuple[str, ...]:
        """The kind of each column, such as ``"genres: tags"``, and then all the unused ones."""
        unused = ", ".join(column.name for column in self.columns if not column.is_used)
        last = [f"{unused}: not used, since they do not tell which rows are alike"] * bool(unused)
        return (*(str(column) for column in self.columns if column.is_used), *last)

    def check_shapes(self, sizes: Sizes) -> None:
        rows = sizes.users if self.role == "user" else sizes.items
        (starts, terms, weights), term_count = self.terms.arrays, len(self.term_columns)
        compressed(starts, rows, terms, max(term_count, 1))
        terms_fit = terms.max(initial=-1) < term_count == self.terms.column_count
        require(terms_fit and weights.shape == terms.shape, "a catalogue's terms do not fit")
        vectors = sum(column.width for column in self.columns if column.is_embedding)
        dense = sum(column.width for column in self.columns) - vectors
        shaped(self, dense=(rows, dense), vectors=(rows, vectors))
        require(
            not self.markets or len(self.markets) == sizes.domains, "a market lacks its catalogue"
        )
        for table in [self.table, *map(_opened, self.markets)]:
            require(not table.num_columns or len(table) == rows, "a catalogue lacks rows")

    @classmethod
    def _assembled(
        cls, role: Role, parts: list[tuple[Column, Encoded]], raw: dict[str, pa.Array], rows: int
    ) -> Self:
        columns = tuple(column for column, _ in parts)
        number_weight = (_NUMBERS_SHARE / max(sum(len(x.knots) > 0 for x in columns), 1)) ** 0.5
        blocks = [scaled(p.terms, number_weight if len(c.knots) else c.weight) for c, p in parts]
        nothing = np.zeros((rows, 0), np.float32)
        stacked = scipy.sparse.hstack(blocks or [scipy.sparse.csr_array(nothing)], format="csr")
        terms = Sparse.from_scipy(scaled(stacked, 1))
        dense = np.hstack([nothing, *(p.numbers for c, p in parts if not c.is_embedding)])
        vectors = np.hstack([nothing, *(p.numbers for c, p in parts if c.is_embedding)])
        kept = [c.name for c in columns if role == "item" and c.name in raw and not c.is_embedding]
        return cls(role, columns, terms, dense, vectors, _serialised({x: raw[x] for x in kept}))

    def _changed(
        self, given: dict[str, pa.Array], rows: Array, new: Sequence[str] = ()
    ) -> dict[str, pa.Array]:
        """The columns of ``table`` and any ``new`` ones, with the values given for these rows."""
        raw = named_columns(self.table) | {x: pa.nulls(len(self), given[x].type) for x in new}
        for name in raw.keys() & given.keys():
            with _naming(self.role, name):
                both = pa.concat_arrays(of_one_type(raw[name], given[name]))
                if pa.types.is_floating(both.type):
                    as_numbers(both)  # which refuses infinity
            raw[name] = both.take(_replacing(len(self), rows))
        return raw

    def _parts(self) -> Iterator[tuple[Column, Encoded]]:
        """Each column with its share of the rows."""
        terms, dense, vectors, start = self.terms.to_scipy(), self.dense, self.vectors, 0
        for column in self.columns:
            if column.is_embedding:
                numbers, vectors = np.hsplit(vectors, [column.width])
            else:
                numbers, dense = np.hsplit(dense, [column.width])
            yield column, Encoded(terms[:, start : start + column.term_count], numbers)
            start += column.term_count


def _by_code(table: pa.Table, row_of: Array) -> dict[str, pa.Array]:
    rows = pa.array(row_of, mask=row_of < 0)
    return {name: values.take(rows) for name, values in named_columns(table).items()}


@contextmanager
def _naming(role: str, name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"{role}_features, column {name!r}: {error}.") from error


def _joined_reviews(codes: Codes, texts: pa.Array, row_count: int) -> pa.Array:
    """For each code, its first reviews as one text."""
    written = np.flatnonzero(pc.binary_length(texts).fill_null(0).to_numpy())
    order = written[np.argsort(codes[written], kind="stable")]
    counts = np.bincount(codes[order], minlength=row_count)
    order = order[places_within(codes[order]) < _MOST_REVIEWS]
    texts = pc.utf8_slice_codeunits(texts.take(order), 0, _LONGEST_REVIEW)
    lists = pa.LargeListArray.from_arrays(starts_of(np.minimum(counts, _MOST_REVIEWS)), texts)
    return pc.binary_join(lists, pa.scalar(" | ", texts.type))


def scaled(matrix: Any, length: float) -> Any:
    """A SciPy matrix whose rows have this length, unless they are empty."""
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    matrix.data *= np.repeat(length / np.maximum(lengths, 1e-30), np.diff(matrix.indptr))
    return matrix


def _replacing(count: int, rows: Array) -> Array:
    """Among old rows followed by new ones, the places that put the new ones at ``rows``."""
    places = np.arange(count)
    places[rows] = count + np.arange(len(rows))
    return places


def _with_rows(old: Encoded, rows: Array, new: Encoded) -> Encoded:
    places = _replacing(len(old.numbers), rows)
    terms = scipy.sparse.vstack([old.terms, new.terms], format="csr")[places]
    return Encoded(terms, np.vstack([old.numbers, new.numbers])[places])


def _opened(stored: NDArray[np.uint8]) -> pa.Table:
    table = pa.ipc.open_stream(pa.py_buffer(stored)).read_all()
    table.validate(full=True)
    return table


def _serialised(columns: dict[str, pa.Array]) -> NDArray[np.uint8]:
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)
