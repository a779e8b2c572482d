"""What an LSTM reads and writes: a vocabulary's words, or the characters that spell them."""

from typing import Final

import numpy as np

from xdcf.arrays import Array, Codes, Doubles, runs, starts_of
from xdcf.models.neural.vocabulary import END, UNKNOWN_WORD, Corpus, Vocabulary


class Words:
    """One symbol a word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.counts: Doubles = vocabulary.counts.astype(np.float64)
        self.most_per_word = 1
        self.never_first = [END]
        self.longest_repeat = 3

    def spell(self, corpus: Corpus) -> Corpus:
        return corpus

    def ends_word(self, symbols: Array) -> Array:
        return symbols != END

    def tokens(self, symbols: Codes) -> list[str]:
        return [self.vocabulary.forms[code] for code in symbols]


class Characters(Words):
    """A word is its lower-case characters and a space, and each marker is one symbol.

    So a review holds the same information as in ``Words``, and their perplexities can be compared.
    """

    _SPACE: Final = 2

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        words = [form.lower() + " " for form in vocabulary.forms[2:]]
        self._characters = ["", "", " ", *sorted(set("".join(words)) - {" "})]
        code_of = {character: code for code, character in enumerate(self._characters)}
        lengths = np.array([1, 1, *map(len, words)])
        codes = np.array([END, UNKNOWN_WORD, *map(code_of.get, "".join(words))], np.int32)
        self._spellings = Corpus(starts_of(lengths), codes)
        self.counts = np.bincount(codes, np.repeat(self.counts, lengths)).astype(np.float64)
        self.most_per_word = min(int(lengths.max()), 20)
        self.never_first = [END, self._SPACE]
        self.longest_repeat = 24

    def spell(self, corpus: Corpus) -> Corpus:
        starts, places = runs(self._spellings.starts, corpus.codes)
        return Corpus(starts[corpus.starts], self._spellings.codes[places])

    def ends_word(self, symbols: Array) -> Array:
        return symbols == self._SPACE

    def tokens(self, symbols: Codes) -> list[str]:
        forms, code_of = self.vocabulary.forms, self.vocabulary.code_of
        words = "".join(self._characters[code] for code in symbols).split()
        return [forms[code_of[word]] if word in code_of else word for word in words]
