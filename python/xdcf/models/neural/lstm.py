"""Language models of reviews that know nothing of users, items or ratings."""

from dataclasses import dataclass

from xdcf.models.neural.learned import LearnedText, Writer
from xdcf.models.neural.text_model import TextModel
from xdcf.models.training import Training


@dataclass(kw_only=True, eq=False, repr=False)
class WordLSTM(TextModel[LearnedText]):
    """DHCD's review network without its context: the paper's W-LSTM."""

    learned_type = LearnedText

    def _fit(self, train: Training) -> LearnedText:
        fit = self._begin(train)
        task, vocabulary, epochs = self._review_task(fit)
        state = fit.run(epochs)
        writer = Writer(fit.shape, task.network.own, vocabulary, state.best["review"])
        return LearnedText(writer, state.losses)


@dataclass(kw_only=True, eq=False, repr=False)
class CharLSTM(WordLSTM):
    """The same network over characters: the paper's C-LSTM.

    It spells the words that the word models see, so its perplexity per word compares with theirs.
    """

    _reads_characters = True
