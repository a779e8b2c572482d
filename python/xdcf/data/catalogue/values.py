"""What a catalogue's columns hold, and any Arrow type as text, numbers, dates or vectors."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Doubles, Floats, starts_of
from xdcf.data.catalogue.contacts import has_contacts
from xdcf.data.clock import DAY
from xdcf.data.vocabulary import CELLS, DATES, NAMES
from xdcf.errors import DataError

MAX_EMBEDDING: Final = 4096
_MONEY: Final = r"\p{Sc}|\b(?:USD|EUR|GBP)\b"
CURRENCY: Final = rf"[%\s\p{{Zs}}]|{_MONEY}"
# By mark: numbers such as 1.299, in which it may group thousands, and those that prove it decimal.
GROUPED: Final = {mark: rf"^\s*[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*$" for mark in ".,"}
_DECIMAL: Final = {
    mark: rf"[{mark}](\d\d?|\d{{4,}})$|^[-+]?(0|\d{{4,}})?[{mark}]\d+$|[{other}]\d{{2,3}}[.,]\d"
    for mark, other in (".,", ",.")
}
_FIRST_CELLS: Final = 500  # which nearly always show a column's decimal mark
_LARGEST: Final = 1e30  # well inside float32
# This many numbered columns, such as e0 to e15, are one embedding.
_FEWEST_DIMENSIONS: Final = 16

Kind: TypeAlias = Literal["text", "tags", "category", "number", "date", "embedding", "other"]

TAG_SEPARATOR: Final = r"[|;,>/\n\t、，；｜·•]"  # noqa: RUF001

_SAMPLE: Final = 5000  # text is judged by this many of its values
# A few cells such as "unknown" do not turn a column of prices or dates into labels.
_NEARLY_ALL: Final = 0.9
# Labels are at most this many bytes long on average, and this share of them occurs twice.
_LONGEST_LABEL: Final = 40
_SHARED_LABELS: Final = 0.5
_AMOUNT: Final = rf"^(?:{CURRENCY})*{CELLS['digits']}(?:{CURRENCY})*$"


def named_columns(table: pa.Table) -> dict[str, pa.Array]:
    """The table's columns, with each family of numbered columns joined into one."""
    columns, families = {}, defaultdict(list)
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        columns[name] = _plain(chunks)
        if (numbered := re.fullmatch(r"(.*?)(\d+)", name)) and is_numeric(chunks.type):
            families[numbered[1]].append((int(numbered[2]), name))
    for stem, members in families.items():
        if len(members) >= _FEWEST_DIMENSIONS:
            matrix = np.column_stack([as_numbers(columns.pop(name)) for _, name in sorted(members)])
            columns[f"{stem}*"] = pa.FixedSizeListArray.from_arrays(matrix.ravel(), len(members))
    return columns


def title_column(names: Sequence[str]) -> str | None:
    """The column that names a product to people. "Option1 Name" or "brand_name" does not."""
    patterns = NAMES["title"], r"(?i).*title.*|(prod|display).*name", r"(?i)product|.*description"
    return next((x for pattern in patterns for x in names if re.fullmatch(pattern, x)), None)


def kind_of(name: str, values: pa.Array, is_categorical: bool) -> Kind:
    """What a column holds, judged by its type, its name and a sample of its values."""
    kind, values = values.type, values.drop_null()
    sample = values.take(np.linspace(0, len(values) - 1, min(len(values), _SAMPLE)).astype(int))
    is_label = is_categorical or re.search(NAMES["label"], name) is not None
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if is_numeric(kind):
        return "category" if is_categorical or (is_label and is_whole(sample)) else "number"
    if pa.types.is_map(kind):
        return "tags"
    if is_list(kind) and is_numeric(kind.value_type):
        ragged = len(pc.unique(pc.list_value_length(values))) > 1
        are_codes = pa.types.is_integer(kind.value_type) and (ragged or is_label)
        return "tags" if are_codes else "embedding"
    try:
        text = as_text(sample)
    except pa.ArrowException:  # such as images
        return "other"
    if re.fullmatch(NAMES["title"], name):  # shops and variants repeat a title, yet it is no label
        text = pc.unique(text)
    return _kind_of_text(pc.utf8_trim_whitespace(text), is_label)


def _kind_of_text(sample: pa.Array, is_label: bool) -> Kind:
    sample = sample.filter(pc.not_equal(sample, ""))

    def share(pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(sample, pattern)).as_py()

    if not len(sample):
        return "other"
    if share(DATES["in_catalogue"]) > _NEARLY_ALL:
        return "date"
    if share(_AMOUNT) > _NEARLY_ALL and not is_label:
        return "number"
    if share(CELLS["vector"]) > _NEARLY_ALL and share(r"\d\.\d") > 0.5 and not is_label:
        return "embedding"
    labels = pc.utf8_trim_whitespace(pc.split_pattern_regex(sample, TAG_SEPARATOR).flatten())
    is_short = pc.mean(pc.binary_length(labels)).as_py() <= _LONGEST_LABEL
    if pc.mean(has_contacts(sample)).as_py() > 0.5:  # the parts of links are no tags
        labels = sample
    # A sample of very many labels shares few of them. Single words are labels all the same.
    is_label = is_label or share(r"^[\w'-]+$") > _NEARLY_ALL
    counts = pc.value_counts(labels).field("counts").to_numpy()
    is_shared = counts[counts > 1].sum() >= _SHARED_LABELS * len(labels)
    if not (is_short and (is_shared or is_label)):
        return "text"
    return "tags" if len(labels) > 1.1 * len(sample) else "category"


def plain_word(text: str) -> str:
    """In lower case, with only its letters and digits, and any leading minus."""
    return re.sub(r"(?!^-)[\W_]", "", text[:200].strip().lower())


def as_text(values: pa.Array) -> pa.LargeStringArray:
    """Any column as text. A list's entries, or a record's fields, are joined by bars."""
    if is_list(values.type):
        starts = starts_of(list_lengths(values))
        entries = as_text(values.flatten()).fill_null("")
        lists = pa.LargeListArray.from_arrays(starts, entries, mask=values.is_null())
        return pc.binary_join(lists, pa.scalar("|", entries.type))
    if pa.types.is_struct(values.type) and values.type.num_fields:
        fields = [
            pc.utf8_replace_slice(as_text(part), 0, 0, f"{field.name}=")
            for field, part in zip(values.type, values.flatten(), strict=True)
        ]
        bar = pa.scalar("|", pa.large_string())
        return pc.binary_join_element_wise(*fields, bar, null_handling="replace")
    if pa.types.is_floating(values.type) and is_whole(values):  # as a gap in codes makes them
        values = pa.array(as_numbers(values), from_pandas=True).cast(pa.int64(), safe=False)
    return values.cast(pa.large_string())


def decimal_mark(text: pa.Array, usual: str = "") -> str:
    """The one that most amounts prove, else the ``usual`` one, else a guess, if one is needed."""
    for cells in (text[:_FIRST_CELLS], text):
        digits = pc.replace_substring_regex(pc.unique(cells), CURRENCY, "")
        points, commas = (_count(digits, _DECIMAL[mark]) for mark in ".,")
        if points != commas:
            return "." if points > commas else ","
    if usual or not _count(digits, GROUPED["."]):
        return usual or "." * bool(_count(digits, GROUPED[","]))
    # Prices have no thousandths, and what writes 1.299 with its decimals writes no bare 999.
    return "," if _count(text, rf"{_MONEY}|^\s*\d{{3}}\s*$") else "."


def notation_of(values: pa.Array, kind: Kind, usual: str) -> str:
    """The decimal mark, or the order of the day, that these values prove; else the ``usual``."""
    if kind == "embedding" or not pa.types.is_large_string(values.type):
        return usual
    return next(iter(date_orders(values)), usual) if kind == "date" else decimal_mark(values, usual)


def of_one_type(old: pa.Array, new: pa.Array) -> list[pa.Array]:
    """Both in the type of the ``old`` values if it fits, or else as doubles or text."""
    if not (has_codes(new) or pa.types.is_large_string(old.type)):  # a cast would spoil a barcode
        with suppress(pa.ArrowException):  # such as a price of 9.5 after whole ones
            new = new.cast(old.type)
    if new.type != old.type and is_numeric(old.type) and is_numeric(new.type):
        return [pa.array(as_numbers(each), from_pandas=True) for each in (old, new)]
    return [old, new] if new.type == old.type else [as_text(old), as_text(new)]


def has_codes(values: pa.Array) -> bool:
    """Whether this is text with a whole number that a double would round, or rob of its zeros."""
    return pa.types.is_large_string(values.type) and _count(values, CELLS["numeric_code"]) > 0


def date_orders(text: pa.Array) -> list[str]:
    """The orders that some date proves: ``"dm"`` as 25/03/2024 does, and ``"md"``."""
    day, month, gap = r"(1[3-9]|[23]\d)", r"(0?\d|1[0-2])", r"[-/. ] ?"
    proofs = {"dm": rf"^{day}{gap}{month}[-/., ]", "md": rf"^{month}{gap}{day}[-/., ]"}
    return [order for order, proof in proofs.items() if _count(text, proof)]


def as_numbers(values: pa.Array, mark: str = "") -> Doubles:
    """Amounts as doubles, or NaN. ``mark`` is the decimal mark of those that prove none."""
    if pa.types.is_large_string(values.type):
        digits = pc.replace_substring_regex(values, CURRENCY, "")
        commas = "|".join([_DECIMAL[","], *(GROUPED.values() if mark == "," else ())])
        if_comma = pc.replace_substring(pc.replace_substring(digits, ".", ""), ",", ".")
        if_point = pc.replace_substring(digits, ",", "")
        digits = pc.if_else(pc.match_substring_regex(digits, commas), if_comma, if_point)
        values = pa.array(pd.to_numeric(digits.to_pandas(), errors="coerce"))
    if pa.types.is_temporal(values.type):  # a duration, or a time of day
        values = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return _finite(values.cast(pa.float64(), safe=False))


def as_days(values: pa.Array, order: str = "") -> Doubles:
    """Dates as days since 1970, or NaN. ``order`` is one of ``date_orders``, if none proves one."""
    if pa.types.is_large_string(values.type):
        if next(iter(date_orders(values)), order) == "dm":
            # pandas' dayfirst would also turn 2025-03-04 round.
            values = pc.replace_substring_regex(values, DATES["day_first"], r"\3-\2-\1")
        dates = pd.to_datetime(values.to_pandas(), errors="coerce", utc=True, format="mixed")
        values = pa.array(dates)
    return as_numbers(values.cast(pa.timestamp("s"), safe=False)) / DAY


def as_vectors(values: pa.Array) -> Floats:
    """Embeddings as a matrix, with NaN where one is missing."""
    if pa.types.is_large_string(values.type):
        spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(values, r"[\[\](),;|]", " "))
        values = pc.ascii_split_whitespace(pc.if_else(pc.equal(spaced, ""), None, spaced))
    lengths = list_lengths(values)
    widths = np.unique(lengths[lengths > 0]).tolist() or [0]
    if len(widths) > 1 or widths[0] > MAX_EMBEDDING:
        raise ValueError(f"embeddings need one length of at most {MAX_EMBEDDING}, not {widths[:3]}")
    vectors = np.full((len(values), widths[0]), np.nan, np.float32)
    entries = _finite(values.flatten().cast(pa.float32(), safe=False))
    vectors[lengths > 0] = entries.reshape(np.count_nonzero(lengths), widths[0])
    return vectors


def _count(text: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(text, pattern).true_count)


def _finite(values: pa.Array) -> Doubles:
    numbers = values.to_numpy(zero_copy_only=False)
    if (np.abs(numbers) > _LARGEST).any():
        raise DataError(f"it holds an infinite number, or one over {_LARGEST:g}")
    return numbers


def is_whole(values: pa.Array) -> bool:
    return not (np.mod(as_numbers(values), 1) > 0).any()


def _plain(chunks: pa.ChunkedArray) -> pa.Array:
    """One array that is neither a dictionary nor an extension type, with text as large_string."""
    if chunks.type in (pa.string(), pa.string_view()):
        chunks = chunks.cast(pa.large_string())  # first, since all of it may pass 2 GB
    values = chunks.combine_chunks()
    if isinstance(values, pa.DictionaryArray):
        return _plain(pa.chunked_array([values.dictionary])).take(values.indices)
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def list_lengths(lists: pa.Array) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def is_list(kind: pa.DataType) -> bool:
    checks = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(check(kind) for check in checks)


def is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    checks = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
    return any(check(kind) for check in (*checks, types.is_duration, types.is_time))
