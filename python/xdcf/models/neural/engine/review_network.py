"""The paper's review generation component: its network, its softmax, and writing with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from xdcf.arrays import Array, Codes, Doubles, Floats
from xdcf.data.index import Pairs
from xdcf.models.neural.engine.layers import IdEmbeddings, batches_of, blank, linear, to_tensor
from xdcf.models.neural.engine.settings import Decoding, ReviewShape, Shape
from xdcf.models.neural.text.tokens import join, screen_written, whole_sentences
from xdcf.models.neural.text.vocabulary import END, UNKNOWN_WORD, WordSymbols
from xdcf.runtime import progress

State: TypeAlias = tuple[Tensor, Tensor]

# The widths of a domain's vector, and of the terms 1, r and r² of a rating, in the context.
_DOMAIN_SIZE: Final = 8
_RATING_SIZE: Final = 3
# Texts and exact losses are worked out for this many logits at a time, which stay in the cache.
_LOGITS: Final = 1 << 20
# The targets that share one sample. More would make each rare word's gradient noisier.
_GROUP: Final = 256
# The most that guidance adds to a logit. Unbounded, it would force words where none fits.
_MOST_GUIDANCE: Final = 2.0


class ReviewNetwork(nn.Module):
    """An LSTM that reads a word with its context, [v_u; v_i], and predicts the next word.

    Untied, it is the paper's: the context is joined to each word's fixed vector. Tied, the context
    steers the LSTM: it sets the first state, and scales and shifts the input and the output. That
    is cheaper, and lets a user's favourite words and phrases reach the softmax directly.
    """

    def __init__(self, shape: Shape, own: ReviewShape, shared: IdEmbeddings | None = None) -> None:
        super().__init__()
        self.shape, self.own = shape, own
        self.vectors = (shared or IdEmbeddings(shape)) if shape.factors else None
        self.words = blank(own.symbols, own.word_size).requires_grad_(own.tied)
        self.styles = blank(own.symbols, shape.factors) if own.styles else None
        self.domains = blank(shape.domains, _DOMAIN_SIZE) if shape.marks_domains else None
        context = 2 * shape.factors + _DOMAIN_SIZE * shape.marks_domains
        context += _RATING_SIZE * own.follows_rating
        self.branches = nn.ModuleList(Branch(own, context) for _ in range(shape.branches))

    def context(self, pairs: Pairs, stars: Floats | None = None) -> Tensor:
        """What each row's text depends on. Stars that are NaN, or not given, are withheld."""
        device = self.words.device
        parts = [self.words.new_zeros((len(pairs.user), 0))]
        if self.vectors is not None:
            parts += self.vectors(pairs)
        if self.domains is not None:
            parts.append(self.domains.index_select(0, to_tensor(pairs.domain, device)))
        if self.own.follows_rating:
            tone = np.full(len(pairs.user), np.nan) if stars is None else (stars - 3) / 2
            terms = np.stack([0 * tone + 0.5, 1.5 * tone, tone**2 - 0.5], axis=1)
            parts.append(to_tensor(np.nan_to_num(terms), device))
        return torch.cat(parts, dim=1)

    def branch(self, pairs: Pairs) -> "Branch":
        """The network for these rows, which must all have the same one."""
        return cast(Branch, self.branches[self.shape.branch(pairs.domain)[0]])

    def forward(
        self,
        branch: "Branch",
        symbols: Tensor,
        context: Tensor,
        state: State | None = None,
        masks: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, State]:
        """The softmax's input after each of ``symbols`` (steps × rows). ``masks`` drop units."""
        inputs = functional.embedding(symbols, self.words)
        if branch.steering is None:
            inputs = inputs if masks is None else inputs * masks[0]
            inputs = torch.cat([inputs, context.expand(len(symbols), -1, -1)], dim=2)
            hidden, after = branch.lstm(inputs, state)
            hidden = hidden if masks is None else hidden * masks[1]
            return branch.output(hidden) if self.own.tied else hidden, after
        steering = branch.steering(context).split_with_sizes(branch.steering_sizes, dim=1)
        word_shift, output_shift, word_gain, hidden_gain, memory = steering
        word_gain, hidden_gain = 1 + (word_gain / 2).tanh(), 1 + (hidden_gain / 2).tanh()
        if masks is not None:
            word_gain, hidden_gain = word_gain * masks[0], hidden_gain * masks[1]
        if state is None:
            memory = memory.expand(self.own.layers, -1, -1).contiguous()
            state = memory.tanh(), memory
        hidden, after = branch.lstm(torch.addcmul(word_shift, inputs, word_gain), state)
        features = branch.output(hidden * hidden_gain) + output_shift
        if self.styles is not None:
            user = context[:, : self.shape.factors].expand(len(symbols), -1, -1)
            features = torch.cat([features, user], dim=2)
        return features, after

    def softmax_weights(self, branch: "Branch") -> tuple[Tensor, Tensor]:
        if self.styles is not None:
            return torch.cat([self.words, self.styles], dim=1), branch.bias
        if self.own.tied:
            return self.words, branch.bias
        return branch.output.weight, branch.bias


class Branch(nn.Module):
    """The LSTM of one domain, or of all."""

    def __init__(self, own: ReviewShape, context: int) -> None:
        super().__init__()
        inputs = own.word_size + (0 if own.tied else context)
        outputs = own.word_size if own.tied else own.symbols
        self.steering_sizes = 3 * [own.word_size] + 2 * [own.hidden_size]
        self.steering = linear(context, sum(self.steering_sizes)) if own.tied and context else None
        self.lstm = nn.LSTM(inputs, own.hidden_size, own.layers, device="meta")
        self.output = nn.Linear(own.hidden_size, outputs, bias=False, device="meta")
        self.bias = blank(own.symbols)


def exact_losses(features: Tensor, weights: Tensor, bias: Tensor, targets: Codes) -> Tensor:
    """−log p of each target."""
    step = max(_LOGITS // len(bias), 64)
    blocks = zip(features.split(step), to_tensor(targets, bias.device).split(step), strict=True)  # type: ignore[no-untyped-call]
    scored = ((functional.linear(block, weights, bias), wanted) for block, wanted in blocks)
    return torch.cat([functional.cross_entropy(*each, reduction="none") for each in scored])


class SampledSoftmax:
    """Weighs each target against about ``samples`` other words, drawn for each few hundred.

    Common words are always drawn. A rarer one stands for 1 / (its inclusion probability) words like
    it. The gradient weighs the target in the same way (Jean et al., 2015): the loss is then least
    at the true probabilities, however small the sample.
    """

    def __init__(self, counts: Doubles, samples: int | None) -> None:
        self._inclusion = None
        if samples is not None and 1.5 * samples < len(counts):
            from scipy.optimize import brentq

            weights = (counts + 1) ** 0.75
            scale = brentq(lambda scale: np.minimum(scale * weights, 1).sum() - samples, 0, 1)
            self._inclusion = np.minimum(scale * weights, 1)
            self._ends = np.cumsum(self._inclusion)
            self._samples = samples

    def losses(
        self, features: Tensor, weights: Tensor, bias: Tensor, targets: Codes, offset: float
    ) -> Tensor:
        """An estimate of −log p of each target. ``offset``, from 0 to 1, chooses the sample."""
        if self._inclusion is None:
            return exact_losses(features, weights, bias, targets)
        device, count = bias.device, len(targets)
        groups = -(-count // _GROUP)
        spare = -count % groups
        features = functional.pad(features, (0, 0, 0, spare))
        grouped = np.pad(targets, (0, spare)).reshape(groups, -1)
        # Systematic sampling draws each word at most once a group, and the groups' points
        # interleave, so that together they cover the vocabulary evenly.
        points = np.arange(self._samples) + (offset + np.arange(groups)[:, None] / groups) % 1
        drawn = np.searchsorted(self._ends[:-1], points, "right")
        needed = to_tensor(np.concatenate([drawn.ravel(), grouped.ravel()]), device)
        sizes = [drawn.size, grouped.size]
        vectors = weights.index_select(0, needed).split_with_sizes(sizes)
        biases = bias.index_select(0, needed).split_with_sizes(sizes)
        log_weights = to_tensor(-np.log(self._inclusion[drawn.ravel()]), device)
        offsets = (biases[0] + log_weights).view(groups, 1, -1)
        drawn_vectors = vectors[0].view(*drawn.shape, -1).mT
        negatives = torch.baddbmm(offsets, features.view(*grouped.shape, -1), drawn_vectors).float()
        with torch.no_grad():
            # A target is not its own negative sample.
            negatives[tuple(to_tensor(axis, device) for axis in _hits(drawn, grouped))] = -30
            highest = negatives.amax(dim=2, keepdim=True)
            negatives -= highest
        # torch's logsumexp would take every exp again on the way back.
        log_totals = negatives.exp_().sum(dim=2).log() + highest[..., 0]
        own = (features * vectors[1]).sum(dim=1) + biases[1]
        margin = (log_totals.flatten() - own)[:count]
        trained = functional.softplus(margin + to_tensor(np.log(self._inclusion[targets]), device))
        # The value is the estimate of the full softmax's loss, and the gradient is ``trained``'s.
        return trained + (functional.softplus(margin) - trained).detach()


def _hits(drawn: Array, targets: Codes) -> tuple[Array, Array, Array]:
    """The group, the place and the sample's column of each target that its own group drew."""
    # Shifting each group's codes past the last group's makes all the samples one sorted list.
    shift = np.arange(len(drawn))[:, None] * (max(drawn.max(), targets.max()) + 1)
    listed, wanted = (drawn + shift).ravel(), targets + shift
    found = np.searchsorted(listed, wanted).clip(max=len(listed) - 1)
    group, place = np.nonzero(listed[found] == wanted)
    return group, place, found[group, place] % drawn.shape[1]


@dataclass(frozen=True)
class Decoder:
    network: ReviewNetwork
    symbols: WordSymbols
    decoding: Decoding

    @torch.no_grad()
    def write(self, pairs: Pairs, stars: Floats | None) -> list[str]:
        """A text for each pair, whose tone follows its stars."""
        texts: list[Sequence[str]] = [()] * len(pairs.user)
        rng = np.random.default_rng(self.decoding.seed)
        branch = self.network.shape.branch(pairs.domain)
        size = min(max(_LOGITS // self.network.own.symbols, 32), 512)
        for rows in progress(batches_of(np.arange(len(texts)), branch, size, None), "Writing"):
            written = self._batch(pairs.take(rows), None if stars is None else stars[rows], rng)
            for row, codes in zip(rows, written, strict=True):
                tokens = self.symbols.tokens(codes[codes > END])
                texts[row] = tokens if END in codes else whole_sentences(tokens)
        words = self.symbols.vocabulary
        return [join(text, words.capitalised) for text in screen_written(texts, words.screened)]

    def _batch(self, pairs: Pairs, stars: Floats | None, rng: np.random.Generator) -> Codes:
        """Each row's symbols, and then −1. A row leaves the batch when it has finished."""
        network, decoding = self.network, self.decoding
        branch, device = network.branch(pairs), network.words.device
        # Guidance runs each row twice, with its rating and without, and widens the difference.
        # It grows with the rating's distance from the mean rating, whose words need no help.
        strength = np.zeros((len(pairs.user), 1))
        if stars is not None and network.own.follows_rating:
            distance = np.abs(stars[:, None] - network.own.usual_stars)
            strength = decoding.guidance * np.minimum(distance / 2, 1)
        guided = bool(strength.any())
        context = torch.cat([network.context(pairs, stars), *[network.context(pairs)] * guided])
        weights = network.softmax_weights(branch)
        steps = decoding.max_words * self.symbols.most_per_word
        written = np.full((len(pairs.user), steps), -1, np.int32)
        active, words = np.arange(len(written)), np.zeros(len(written), np.int64)
        latest, state = np.full(len(written), END), None
        for step in range(steps):
            inputs = to_tensor(np.tile(latest, 1 + guided)[None], device)
            (features,), state = network(branch, inputs, context, state)
            logits = functional.linear(features, *weights)
            if guided:
                rated, unrated = logits.log_softmax(dim=1).chunk(2)
                shift = to_tensor(strength[active], device) * (rated - unrated)
                logits = rated + shift.clamp(-_MOST_GUIDANCE, _MOST_GUIDANCE)
            logits[:, UNKNOWN_WORD] = -torch.inf
            if step == 0:  # no empty texts, nor a character model's lone space
                logits[:, self.symbols.never_first] = -torch.inf
            row, repeat = repeats(written[active, :step], self.symbols.longest_repeat)
            logits[to_tensor(row, device), to_tensor(repeat, device)] = -torch.inf
            latest = choose(logits, decoding.temperature, decoding.top_p, rng).cpu().numpy()
            written[active, step] = latest
            words[active] += self.symbols.ends_word(latest)
            going = (latest != END) & (words[active] < decoding.max_words)
            if not going.any():
                break
            if not going.all():
                active, latest = active[going], latest[going]
                stay = to_tensor(np.flatnonzero(np.tile(going, 1 + guided)), device)
                context, state = context[stay], (state[0][:, stay], state[1][:, stay])
        return written


def repeats(written: Codes, longest: int) -> tuple[Array, Codes]:
    """The rows and next symbols that would repeat a run of more than ``longest`` symbols."""
    if written.shape[1] <= longest:
        return np.zeros(0, np.int32), np.zeros(0, np.int32)
    row, place = np.nonzero(written[:, longest - 1 : -1] == written[:, -1:])
    span = np.arange(longest)
    same = (written[row[:, None], place[:, None] + span] == written[row, -longest:]).all(axis=1)
    return row[same], written[row[same], place[same] + longest]


def choose(logits: Tensor, temperature: float, top_p: float, rng: np.random.Generator) -> Tensor:
    """One symbol a row, from the fewest likeliest symbols that hold ``top_p`` of the probability.

    Sorting the vocabulary would cost more than the network. So draw from all, and where a draw
    falls outside that set, draw again from the symbols that are likelier than it.
    """
    if temperature == 0:
        return logits.argmax(dim=1)
    scaled = (logits - logits.amax(dim=1, keepdim=True)) / max(temperature, 1e-6)
    probabilities = scaled.softmax(dim=1)
    chosen = torch.zeros(len(logits), dtype=torch.int64, device=logits.device)
    rows = torch.arange(len(logits), device=logits.device)
    while len(rows):
        ends = probabilities.cumsum(dim=1)
        points = to_tensor(1 - rng.random((len(rows), 1)), logits.device) * ends[:, -1:]
        drawn = torch.searchsorted(ends, points)
        chosen[rows] = drawn[:, 0]
        if top_p == 1:
            break
        probabilities = probabilities * (probabilities > probabilities.gather(1, drawn))
        outside = probabilities.sum(dim=1) >= top_p
        rows, probabilities = rows[outside], probabilities[outside]
    return chosen
