"""The rule that decides what a catalogue's column holds."""

import re
from typing import Final, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.catalogue.contacts import has_contacts
from xdcf.data.catalogue.values import CURRENCY, as_text, is_list, is_numeric, is_whole

Kind: TypeAlias = Literal["text", "tags", "category", "number", "date", "embedding", "other"]

TAG_SEPARATOR: Final = r"[|;,>/\n\t、，；｜·•]"  # noqa: RUF001

_SAMPLE: Final = 5000  # text is judged by this many of its values
# A few cells such as "unknown" do not turn a column of prices or dates into labels.
_NEARLY_ALL: Final = 0.9
# Labels are at most this many bytes long on average, and this share of them occurs twice.
_LONGEST_LABEL: Final = 40
_SHARED_LABELS: Final = 0.5
# Whole numbers under such a name are labels, not amounts.
LABEL_NAME: Final = re.compile(
    r"(?i:(^|[\W_])(id|code|sku|isbn|ean|upc|zip|zipcode|postcode|"
    r"author|artist|brand|category|categorie|genre|series|seller|tag)s?$)|[a-z]I[dD]s?$"
)
_TITLE_NAME: Final = re.compile(r"(?i)((item|product).?)?(title|name)")
_AMOUNT: Final = (
    rf"^(?:{CURRENCY})*-?(?:\d{{1,3}}(?:[,.\p{{Zs}}]\d{{3}})+|\d+)(?:[.,]\d+)?(?:{CURRENCY})*$"
)
_DATE: Final = (
    r"^(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|"
    r"(?:\d\d?[- ][A-Za-z]{3,9}|[A-Za-z]{3,9}\.? \d\d?,?)[- ]\d{4})(?:[T ]\d.*)?$"
)
_VECTOR: Final = r"^[\[(]?\s*(?:-?\d*\.?\d+\.?(?:[eE][-+]?\d+)?[\s,;|]*){2,}[\])]?$"


def kind_of(name: str, values: pa.Array, is_categorical: bool) -> Kind:
    """What a column holds, judged by its type, its name and a sample of its values."""
    kind, values = values.type, values.drop_null()
    sample = values.take(np.linspace(0, len(values) - 1, min(len(values), _SAMPLE)).astype(int))
    is_label = is_categorical or LABEL_NAME.search(name) is not None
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
    if _TITLE_NAME.fullmatch(name):  # shops and variants repeat a title, which makes it no label
        text = pc.unique(text)
    return _kind_of_text(pc.utf8_trim_whitespace(text), is_label)


def _kind_of_text(sample: pa.Array, is_label: bool) -> Kind:
    sample = sample.filter(pc.not_equal(sample, ""))

    def share(pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(sample, pattern)).as_py()

    if not len(sample):
        return "other"
    if share(_DATE) > _NEARLY_ALL:
        return "date"
    if share(_AMOUNT) > _NEARLY_ALL and not is_label:
        return "number"
    if share(_VECTOR) > _NEARLY_ALL and share(r"\d\.\d") > 0.5 and not is_label:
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
