"""The columns of a catalogue that tell which product an item is: its codes and its words."""

import re
from collections.abc import Iterator
from typing import Any, Final

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Domains
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.catalogue.values import LABEL_NAME, as_text

# Names of columns: of titles, the surest first; of codes; and of what may be a shop's own numbers.
_TITLES: Final = ("title", "^(item|product)?.?name$", "name", "^product$|description")
_CODE: Final = r"(?i)gtin|isbn|bar.?code|part.?n[uo]|(?<![a-z])(ean|upc|mpn|asin|isrc)(?![a-z])"
_MAYBE_CODE: Final = r"(?i)(product|item|article)?.?(code|sku|id|ref|number)$"
# Too short to be unique, a filler, or a barcode that a shop made for its own shelves.
_NO_CODE: Final = r"^(?:\D*|\d{0,5}|.{0,3}|9+|2\d0000\d{7})$"
_MOST_SHARING: Final = 3  # a code on more items of one shop is a placeholder


def title_columns(names: list[Any]) -> list[str]:
    """Those that are named like a title, the likeliest first."""
    return [x for pattern in _TITLES for x in names if re.search(pattern, str(x), re.I)]


def wordings(catalogue: Catalogue, homes: Domains) -> list[pa.Array]:
    """Each item's title, and its title with its other texts if it has any.

    Labels, numbers and links are left out: shops have them in common by chance.
    """
    texts, titles = {}, title_columns(catalogue.table.column_names)
    for name, values in _texts(catalogue, "text", "tags", "category"):
        cells = pd.DataFrame({"home": homes, "text": values.to_pandas()}).dropna()
        is_title = re.search("|".join(_TITLES[:2]), name, re.I)  # which variants may share
        is_varied = cells.duplicated().mean() < (0.9 if is_title else 0.5)
        # Links and codes have no spaces, and are in ASCII.
        has_words = is_title or cells["text"].str.contains("[^!-~]").mean() > 0.5
        if is_varied and has_words and not LABEL_NAME.search(name.removesuffix("_name")):
            texts[name] = values
    if not (columns := [texts[x] for x in dict.fromkeys([*titles, *texts]) if x in texts]):
        return []
    first, space = pc.coalesce(*columns), pa.scalar(" ", pa.large_string())
    whole = pc.binary_join_element_wise(*(x.fill_null("") for x in columns), space)
    has_several = sum(pc.count(each).as_py() for each in columns) > pc.count(first).as_py()
    return [first, whole] if has_several else [first]


def shared_codes(catalogue: Catalogue, homes: Domains) -> "pd.Series[str]":
    """By item, its codes from columns whose name or digits show that all shops use them."""
    found = [pd.Series([], dtype=str)]
    for name, values in _texts(catalogue, "text", "tags", "category", "number"):
        sample = values.drop_null()[:200].to_pylist()
        # A shop's running numbers differ only in their last digits, and so collide with another's.
        scattered = {re.sub(r"\D", "", x)[:-6] for x in sample if re.match(_MAYBE_CODE, name)}
        enough = max(len(set(sample)) / 2, len(sample) / 10, 2)  # more than chance would give
        if re.search(_CODE, name) or max(len(scattered), sum(map(_is_gtin, {*sample}))) > enough:
            codes = values.to_pandas().dropna().str.upper()
            codes = codes.str.replace(r"\.0+$|[^0-9A-Z]", "", regex=True)
            codes = codes[~codes.str.contains(_NO_CODE)]
            # Both forms of an ISBN hold the same nine digits, and spreadsheets drop leading zeros.
            if "isbn" in name.lower():
                codes = codes.str.replace(r"^(\d{5,9})[\dX]$", r"\1", regex=True)
            codes = codes.str.replace(r"^0?978(\d{9})\d$", r"\1", regex=True).str.lstrip("0")
            sharing = codes.groupby([homes[codes.index], codes]).transform("size")
            found.append(codes[(sharing <= _MOST_SHARING) & (codes != "")])
    return pd.concat(found)


def _texts(catalogue: Catalogue, *kinds: str) -> Iterator[tuple[str, pa.Array]]:
    for column in catalogue.columns:
        if column.kind in kinds and column.name in catalogue.table.column_names:
            values = as_text(catalogue.column(column.name))
            yield column.name, pc.if_else(pc.equal(values, ""), None, values)


def _is_gtin(text: str) -> bool:
    """Whether this has a barcode's length and check digit."""
    digits = re.sub("[ -]", "", text)[::-1]
    weighted = digits + digits[1::2] * 2  # every second digit counts three times
    return bool(re.fullmatch(r"\d{8,14}", digits)) and sum(map(int, weighted)) % 10 == 0
