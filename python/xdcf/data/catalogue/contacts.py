"""What counts as contact details: in catalogues, generated reviews and quotes alike."""

from string import Template
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.vocabulary import CONTACTS

_ANY_KIND: Final = Template("(?i)" + "|".join(CONTACTS["kinds"].values()))
# Twice, since a part may hold another.
_CONTACT: Final = Template(_ANY_KIND.substitute(CONTACTS["parts"])).substitute(CONTACTS["parts"])


def has_contacts(texts: pa.Array) -> pa.BooleanArray:
    """Whether each text holds an address, a link, a handle, a phone number or a long number."""
    return pc.match_substring_regex(texts, _CONTACT)


def without_contacts(texts: pa.Array, replacement: str = " ") -> pa.Array:
    """The texts with each contact detail replaced."""
    return pc.replace_substring_regex(texts, _CONTACT, replacement)
