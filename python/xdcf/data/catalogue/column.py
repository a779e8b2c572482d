"""How one column of a catalogue becomes terms and numbers."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Final, NamedTuple, Self, get_args

import numpy as np
import pyarrow as pa
import scipy

from xdcf.arrays import UNKNOWN, Array, Doubles, Floats
from xdcf.data.catalogue.values import Kind, as_days, as_numbers, as_vectors, notation_of
from xdcf.data.catalogue.words import Counts, Hashes, count_terms
from xdcf.storage.shapes import Sizes, require

_COUNTED: Final = ("text", "tags", "category")
# A number is also shared between the two nearest of this many quantiles, so that near values
# have terms in common. The outer two clip it: one price of a million must not flatten the rest.
_QUANTILES: Final = np.linspace(0.005, 0.995, 8)
# A wider embedding gives way to its principal components, found from at most this many rows.
_WIDEST: Final = 128
_COMPONENT_ROWS: Final = 20_000
# Both powers were chosen on items held out of the training rows of MovieLens 1M and CiteULike.
_IDF_POWER: Final = 0.75
# Long texts have small cosines, so a column's weight is its terms per row to this power.
_LENGTH_POWER: Final = 0.25


class Encoded(NamedTuple):
    """A column's share of each row: a SciPy matrix of terms, and numbers."""

    terms: Any
    numbers: Floats


@dataclass(frozen=True)
class Column:
    """The saved encoder of one column. The fields of other kinds are empty."""

    name: str
    kind: Kind
    # Text and labels: the terms in rising order, and the inverse document frequency of each.
    hashes: Annotated[Hashes, "terms"] = field(default_factory=lambda: np.zeros(0, np.uint64))
    idf: Annotated[Floats, "terms"] = field(default_factory=lambda: np.zeros(0, np.float32))
    weight: float = 1.0  # the length of its terms in a row, before the row is scaled
    # Numbers and dates: their distinct quantiles.
    knots: Annotated[Doubles, "knots"] = field(default_factory=lambda: np.zeros(0))
    # Numbers, dates and embeddings become (values - centre) @ projection.
    centre: Annotated[Doubles, "given"] = field(default_factory=lambda: np.zeros(0))
    projection: Annotated[Floats, "given", "kept"] = field(
        default_factory=lambda: np.zeros((0, 0), np.float32)
    )
    notation: str = ""  # of numbers or dates as text: their decimal mark, or the order of the day

    @classmethod
    def fit(cls, name: str, kind: Kind, values: pa.Array) -> tuple[Self, Encoded]:
        """The encoder that these values call for, and what it makes of them."""
        column = cls(name, kind)
        if kind in _COUNTED:
            return column._fit_terms(count_terms(values, kind))
        if kind == "other":
            return column, column.missing(len(values))
        column = replace(column, notation=notation_of(values, kind, ""))
        numbers = column._parse(values)
        column = column._fit_numbers(numbers)
        return column, column._of_numbers(numbers)

    def encode(self, values: pa.Array) -> Encoded:
        """New rows. Terms that the encoder lacks are left out."""
        if not self.is_used or values.null_count == len(values):
            return self.missing(len(values))
        if self.width:
            return self._of_numbers(self._parse(values))
        counts = count_terms(values, self.kind)
        hashes = counts.hashes(np.arange(len(counts.terms)))
        places = np.searchsorted(self.hashes, hashes)
        known = self.hashes.take(places, mode="clip") == hashes
        return self._of_counts(counts, np.where(known, places, UNKNOWN))

    def missing(self, rows: int) -> Encoded:
        """Rows without a value: no terms, and every number at its mean."""
        terms = scipy.sparse.csr_array((rows, self.term_count), dtype=np.float32)
        return Encoded(terms, np.zeros((rows, self.width), np.float32))

    @property
    def term_count(self) -> int:
        return len(self.hashes) + len(self.knots)

    @property
    def width(self) -> int:
        """How many numbers it gives each row."""
        return self.projection.shape[1]

    @property
    def is_used(self) -> bool:
        return self.term_count + self.width > 0

    @property
    def is_embedding(self) -> bool:
        return self.kind == "embedding"

    def __str__(self) -> str:
        detail = {
            "text": f", {self.term_count:,} words",
            "embedding": f", {len(self.centre):,} wide",
            "number": ", with decimal commas" * (self.notation == ","),
        }
        return f"{self.name}: {self.kind}{detail.get(self.kind, '')}"

    def check_shapes(self, sizes: Sizes) -> None:
        is_binned = len(self.knots) > 1 and len(self.centre) == 1
        fits = self.width <= len(self.centre) and self.kind in get_args(Kind)
        fits &= not (len(self.knots) or self.width) if self.kind in _COUNTED else not len(self.idf)
        fits &= is_binned == (self.kind in ("number", "date") and self.is_used)
        require(fits, "a catalogue's encoder is not of its kind")

    def _fit_terms(self, counts: Counts) -> tuple[Self, Encoded]:
        row_count = counts.matrix.shape[0]
        frequency = np.bincount(counts.matrix.indices, minlength=len(counts.terms))
        kept = np.flatnonzero((frequency > 1) & (frequency < row_count))
        hashes, first = np.unique(counts.hashes(kept), return_index=True)
        kept = kept[first]
        idf = np.log(row_count / frequency[kept]) ** _IDF_POWER
        filled_rows = max(np.count_nonzero(np.diff(counts.matrix.indptr)), 1)
        weight = float(max(frequency[kept].sum() / filled_rows, 1) ** _LENGTH_POWER)
        column = replace(self, hashes=hashes, idf=idf.astype(np.float32), weight=weight)
        places = np.full(len(frequency), UNKNOWN, np.int32)
        places[kept] = np.arange(len(kept))
        return column, column._of_counts(counts, places)

    def _of_counts(self, counts: Counts, places: Array) -> Encoded:
        # One product picks the known terms, puts them in their places and weighs them.
        known = np.flatnonzero(places >= 0).astype(np.int32)
        entries = self.idf[places[known]], (known, places[known].astype(np.int32))
        matrix = counts.matrix
        matrix.data = np.copysign(np.log1p(np.abs(matrix.data)), matrix.data)
        terms = matrix @ scipy.sparse.csr_array(entries, (len(places), self.term_count))
        return Encoded(terms, np.zeros((terms.shape[0], 0), np.float32))

    def _parse(self, values: pa.Array) -> Array:
        if self.is_embedding:
            return as_vectors(values)
        parse = as_days if self.kind == "date" else as_numbers
        return parse(values, notation_of(values, self.kind, self.notation))[:, None]

    def _fit_numbers(self, numbers: Array) -> Self:
        rows = np.flatnonzero(~np.isnan(numbers).all(axis=1))
        if not len(rows):
            return self
        knots = self.knots
        if self.is_embedding:
            known = numbers[rows[:: len(rows) // _COMPONENT_ROWS + 1]]
        else:
            known = numbers[rows]
            knots = np.unique(np.quantile(known, _QUANTILES, method="nearest"))
            knots = knots if len(knots) > 1 else np.array([known.min(), known.max()])
            known = known.clip(knots[0], knots[-1])
        counts = np.count_nonzero(~np.isnan(known), axis=0)
        centre = np.nansum(known, axis=0, dtype=float) / np.maximum(counts, 1)
        centred = np.nan_to_num(known - centre)
        spread = np.sqrt(np.square(centred).sum() / len(centred))
        if spread <= 1e-12 * max(np.abs(centre).max(), 1):  # one value, but for rounding
            return self
        axes = np.eye(len(centre))
        if len(centre) > _WIDEST:
            axes = np.linalg.eigh(centred.T @ centred)[1][:, : -_WIDEST - 1 : -1]
        projection = (axes / spread).astype(np.float32)
        return replace(self, knots=knots, centre=centre, projection=projection)

    def _of_numbers(self, numbers: Array) -> Encoded:
        if not self.is_used:
            return self.missing(len(numbers))
        if numbers.shape[1] != len(self.centre):
            raise ValueError(f"its embeddings are {numbers.shape[1]} wide, not {len(self.centre)}")
        terms = self.missing(len(numbers)).terms
        if len(self.knots):
            numbers = numbers.clip(self.knots[0], self.knots[-1])
            bins = np.arange(len(self.knots))
            shares = np.fmax(1 - np.abs(np.interp(numbers, self.knots, bins) - bins), 0)
            if self.knots.tolist() == [0, 1]:  # a flag: only those that have it are alike
                shares[:, 0] = 0
            terms = scipy.sparse.csr_array(shares.astype(np.float32))
        centred = np.nan_to_num(numbers - self.centre.astype(numbers.dtype), copy=False)
        return Encoded(terms, centred.astype(np.float32, copy=False) @ self.projection)
