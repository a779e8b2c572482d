"""From text to tokens, and from tokens back to text that reads naturally."""

import html
import unicodedata
from collections.abc import Sequence
from typing import Final

import regex

_LONGEST_WORD: Final = 40
# Scripts that put no spaces between words are read one character, with its marks, at a time.
_UNSPACED: Final = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTERS: Final = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c]--{_UNSPACED}]{{1,{_LONGEST_WORD}}}"
_TOKEN: Final = regex.compile(
    rf"\d{{1,9}}(?:[.,:]\d{{1,9}}){{1,3}}|{_LETTERS}(?:['\-]{_LETTERS}){{0,3}}"
    r"|\.\.\.|(?![\s\p{C}])\X",
    regex.V1,
)
_TAG: Final = regex.compile(r"</?[a-zA-Z][a-zA-Z0-9]*(?:\s+[\w-]+=[^<>]{0,500})?\s*/?>")
_STRAIGHT_QUOTES: Final = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")

_SENTENCE_ENDS: Final = frozenset(".!?。।؟")
_NO_SPACE_BEFORE: Final = regex.compile(r"[.,;:!?%/।،؟。、\p{Pe}\p{Pf}]+")
_NO_SPACE_AFTER: Final = regex.compile(r"[/#¿¡。、\p{Sc}\p{Ps}\p{Pi}]")
_IS_UNSPACED: Final = regex.compile(_UNSPACED)


def tokenise(text: str, limit: int) -> list[str]:
    """The first ``limit`` words and marks of a text, in their own letter case."""
    # The cut keeps the cost of one huge review to that of an ordinary one.
    text = html.unescape(text[: 1000 + limit * _LONGEST_WORD])
    if "<" in text:
        text = _TAG.sub(" ", text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_STRAIGHT_QUOTES)
    return _TOKEN.findall(text)[:limit]


def join(tokens: Sequence[str], capitalise: bool) -> str:
    """Tokens as running text, with spaces and capitals where a writer would put them."""
    parts: list[str] = []
    previous, attached, quoted, opening = "", True, False, True
    for token in tokens:
        closes_quote = token == '"' and quoted
        unspaced = _IS_UNSPACED.match(token) and _IS_UNSPACED.match(previous)
        if not (attached or closes_quote or unspaced or _NO_SPACE_BEFORE.fullmatch(token)):
            parts.append(" ")
        parts.append(token[0].upper() + token[1:] if capitalise and opening else token)
        quoted ^= token == '"'
        attached = (token == '"' and quoted) or bool(_NO_SPACE_AFTER.fullmatch(token))
        opening = token in _SENTENCE_ENDS or (opening and not token[0].isalnum())
        previous = token
    return "".join(parts)


def whole_sentences(tokens: Sequence[str]) -> Sequence[str]:
    """Drop an unfinished last sentence, unless it is most of the text."""
    ends = [place + 1 for place, token in enumerate(tokens) if token in _SENTENCE_ENDS]
    return tokens[: ends[-1]] if ends and 2 * ends[-1] >= len(tokens) else tokens
