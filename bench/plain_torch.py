"""DHCD trained the plain way: random batches, padded to their longest review, a full softmax."""

import numpy as np
import torch
from torch.nn import functional

import xdcf


class PlainDHCD(xdcf.DHCD):
    """The same network, loss and optimiser, so that only the way of training differs."""

    def _review_task(self, *arguments):
        task, vocabulary, epochs = super()._review_task(*arguments)

        def batches(rng, processes):
            return np.array_split(rng.permutation(task.kept), len(task.kept) // task.batch_size)

        task.batches, task._softmax = batches, FullSoftmax()
        return task, vocabulary, epochs


class FullSoftmax:
    def costs(self, features, weights, bias, targets, offset):
        logits = functional.linear(features, weights, bias)
        return functional.cross_entropy(logits, torch.tensor(targets).long(), reduction="none")
