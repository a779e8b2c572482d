"""What counts as contact details: in catalogues, generated reviews and quotes alike."""

from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

# The patterns are RE2's, which takes linear time on any text. \x{FF..} are full-width forms.
_NAME: Final = r"[\w\x{C0}-\x{52F}\x{FF10}-\x{FF19}\x{FF21}-\x{FF5A}-]+"
_DOTTED: Final = rf"{_NAME}(?:[.+%'\x{{FF0E}}]{_NAME})*"
_AT: Final = r"(?: ?[@\x{FF20}] ?| ?[(\[{<]at[)\]}>] ?)"
_DOT: Final = r"(?:[.\x{FF0E}]| dot | ?[(\[{<](?:dot|\.)[)\]}>] ?)"
# Endings that are also words, such as "it" and "to", would match a missing space after a full stop.
_ENDING: Final = (
    "(?:com|net|org|edu|gov|info|biz|app|dev|xyz|shop|store|online|site|"
    "io|co|ly|tv|eu|uk|de|fr|nl|ch|pl|se|ru|cn|jp|kr|br|au|nz|ca)"
)
_DIGIT: Final = r"\p{Nd}"
_GAP: Final = r"[\s\x{A0}().\-/\x{200B}-\x{2015}\x{30FC}\x{FF08}\x{FF09}\x{FF0D}]{0,3}"
_KINDS: Final = {
    "link": rf"(?:\b[a-z]+://|\bwww\.|{_DOTTED}\.[a-z]{{2,}}/)[!-~]*[\w/]",
    "e-mail address": rf"{_DOTTED}{_AT}{_NAME}(?:{_DOT}{_NAME})*(?:{_DOT}| \. )[a-z]{{2,}}",
    "address spelled out": rf"(?:{_DOTTED} at )?{_DOTTED}(?:{_DOT}{_ENDING}\b| \. (?:com|org)\b)+",
    "handle": rf"(?:{_DOTTED})?[@\x{{FF20}}][a-z_][\w.]*\w",
    "phone number": rf"[+(]*\w*{_DIGIT}(?:{_GAP}{_DIGIT}){{6,}}\w*|\b1[- ]8\d\d-[\w-]{{7,}}",
    "long number": rf"\w*{_DIGIT}{{6,}}\w*",
    "street address": r"(?-i:\b\d{1,5} (?:[A-Z0-9][\w.]* ){1,3}"
    r"(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane)\b)",
}
_CONTACT: Final = "(?i)" + "|".join(_KINDS.values())


def has_contacts(texts: pa.Array) -> pa.BooleanArray:
    """Whether each text holds an address, a link, a handle, a phone number or a long number."""
    return pc.match_substring_regex(texts, _CONTACT)


def without_contacts(texts: pa.Array, replacement: str = " ") -> pa.Array:
    """The texts with each contact detail replaced."""
    return pc.replace_substring_regex(texts, _CONTACT, replacement)
