"""What ``where`` and ``boost`` ask of a column of the catalogue: which items have some values."""

import json
import re
from contextlib import suppress
from datetime import date
from functools import cached_property
from numbers import Real
from typing import Any, Final, NoReturn, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Doubles, Mask, lookup
from xdcf.data.catalogue import values as cells
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.errors import SettingError
from xdcf.messages import listed

Pairs: TypeAlias = tuple[tuple[Any, Any], ...]  # a dict's items, which can be a key of a cache

_FLAGS: Final = {True: ("true", "yes", "y", "1"), False: ("false", "no", "n", "0")}
_TAG_NAME: Final = re.compile(r"(?i)(tag|label|categorie|genre|collection|keyword)s$")


class ColumnValues:
    """One column, read as numbers, dates or labels. Labels ignore case and outer spaces."""

    def __init__(self, catalogue: Catalogue, name: str) -> None:
        self._name, self._values = name, catalogue.column(name)
        self._kind = cells.kind_of(name, self._values, False)
        self._is_numeric = cells.is_numeric(self._values.type)
        self._is_ordered = self._is_numeric or self._kind in ("number", "date")
        self._notation = next(each.notation for each in catalogue.columns if each.name == name)

    def passing(self, condition: Pairs) -> Mask:
        """``"min"`` and ``"max"`` take a limit, and ``"in"`` and ``"not"`` a tuple of values."""
        passes = np.ones(len(self._values), bool)
        for operator, value in condition:
            if self._values.null_count == len(passes):  # it has no type to check against
                passes &= operator == "not"
            elif operator in ("min", "max"):
                limit = self._number(value)
                is_day = self._kind == "date" and limit % 1 == 0  # which lasts to its end
                numbers = np.floor(self._numbers) if is_day else self._numbers
                passes &= numbers >= limit if operator == "min" else numbers <= limit
            else:
                matches = np.zeros_like(passes)
                matches[self._having(value)[0]] = True
                passes &= matches == (operator == "in")
        return passes

    def factors(self, by_value: Pairs | None) -> Doubles:
        """The column's own numbers, or those given for its values. Any other item has 1."""
        if by_value is None:
            if self._kind == "date" or not self._is_ordered:
                self._refuse("is no column of factors")
            return np.nan_to_num(self._numbers, nan=1).clip(0)
        items, which = self._having(tuple(self._from_key(value) for value, _ in by_value))
        given, factors = np.array([x for _, x in by_value], float), np.ones(len(self._values))
        items, which = np.divmod(np.unique(items * len(given) + which), max(len(given), 1))
        np.multiply.at(factors, items, given[which])
        return factors

    def _having(self, wanted: tuple[Any, ...]) -> tuple[Array, Array]:
        """The items that have any of these values, and the place of each one's among them."""
        is_spelt = self._kind == "number" and any(isinstance(x, str) for x in wanted)
        if self._is_numeric or (self._is_ordered and not is_spelt):
            numbers = np.floor(self._numbers) if self._kind == "date" else self._numbers
            sought = pa.array([self._number(x) for x in wanted], pa.float64())
            which = pc.index_in(numbers, sought).fill_null(-1).to_numpy()
            return np.flatnonzero(which >= 0), which[which >= 0]
        items, codes, labels = self._labels
        places = {word: at for at, value in enumerate(wanted) for word in self._spellings(value)}
        found = pc.index_in(labels, _folded(pa.array([*places], labels.type))).fill_null(-1)
        which = lookup(np.array([*places.values()], int), found.to_numpy(), -1)[codes]
        return items[which >= 0], which[which >= 0]

    def _number(self, value: Any) -> float:
        number = np.nan
        if self._kind == "date" and isinstance(value, str | date | np.datetime64):
            is_iso = re.fullmatch(r"\d{4}-[\d\-T :.+Z]+", text := str(value))
            number = cells.as_days(pa.array([text], pa.large_string()))[0] if is_iso else np.nan
        elif self._kind != "date" and self._is_ordered and isinstance(value, Real):
            is_misfit = isinstance(value, bool) and (self._numbers * (self._numbers - 1) > 0).any()
            number = np.nan if is_misfit else float(np.clip(cast(float, value), -1e38, 1e38))
        if np.isnan(number):
            self._refuse(f"cannot be compared with {value!r:.60}")
        return float(np.float32(number)) if self._values.type == pa.float32() else number

    def _spellings(self, value: Any) -> tuple[str, ...]:
        """A flag or a number needs others of its kind here, and amounts take no unknown word."""
        is_amount = self._kind == "number"
        if isinstance(value, bool) and self._holds("|".join(_FLAGS[True] + _FLAGS[False])):
            return _FLAGS[value]
        if isinstance(value, Real) and not isinstance(value, bool) and self._holds(r"-?[\d.]+"):
            return (str(value).removesuffix(".0"),)
        if isinstance(value, str) and not re.search(r"[\ud800-\udfff]", value):
            is_known = not is_amount or pc.index(self._labels[2], value.lower()).as_py() >= 0
            if is_known or re.search(r"\d", value):
                return (value,)
        self._refuse(f"cannot be compared with {value!r:.60}")

    def _holds(self, pattern: str) -> bool:
        return bool(pc.match_substring_regex(self._labels[2], f"^({pattern})$").true_count)

    def _from_key(self, value: Any) -> Any:
        """JSON's keys are all text."""
        with suppress(ValueError, RecursionError):
            return json.loads(value) if self._is_numeric and isinstance(value, str) else value
        return value

    def _refuse(self, problem: str) -> NoReturn:
        if self._values.type == pa.bool_():
            holds = "true and false"
        elif self._kind == "date":
            holds = "dates such as '2025-03-31'"
        else:
            holds = "numbers" if self._is_ordered else "text"
        raise SettingError(f"The column {listed([self._name])} holds {holds}, so it {problem}.")

    @cached_property
    def _numbers(self) -> Doubles:
        parse = cells.as_days if self._kind == "date" else cells.as_numbers
        return parse(self._values, cells.notation_of(self._values, self._kind, self._notation))

    @cached_property
    def _labels(self) -> tuple[Array, Array, pa.Array]:
        """Items, the codes of their labels, and the labels. A cell is one, and so is each tag."""
        text = cells.as_text(self._values)
        items, labels = [np.arange(len(text))], [text]
        is_tags = self._kind == "tags" or cells.is_list(self._values.type)
        separators = ["[|;,]"] if self._kind == "category" or _TAG_NAME.search(self._name) else []
        # A tag may hold one of the rarer separators, as "sale/clearance" does.
        for pattern in ["[|;,]", cells.TAG_SEPARATOR] if is_tags else separators:
            several = np.flatnonzero(pc.match_substring_regex(text, pattern).fill_null(False))
            tags = pc.split_pattern_regex(text.take(several), pattern)
            items.append(several.repeat(cells.list_lengths(tags)))
            labels.append(tags.flatten())
        encoded = pa.concat_arrays(labels).dictionary_encode("encode")
        return np.concatenate(items), encoded.indices.to_numpy(), _folded(encoded.dictionary)


def _folded(labels: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(labels))
