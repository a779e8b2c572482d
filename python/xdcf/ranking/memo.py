"""Recent results that took a pass over all items, kept so that the next request is spared it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

_Result = TypeVar("_Result")


class _Call(tuple[Any, ...]):
    arguments: tuple[Any, ...]  # held, so that no other object gets their IDs


class Memo:
    """Text and tuples are known by their value, and any other argument by its identity.

    So an array counts only if it is read-only, as the results are.
    """

    def __init__(self, size: int = 32) -> None:
        self._cached = lru_cache(size)(lambda work, call: frozen(work(*call.arguments)))

    def __call__(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        for each in arguments:
            if type(each) is np.ndarray and each.flags.writeable:
                return work(*arguments)
        call = _Call([repr(x) if type(x) in (str, tuple) else id(x) for x in arguments])
        call.arguments = arguments
        return self._cached(work, call)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self._cached.cache_info().maxsize,)


def frozen(result: _Result) -> _Result:
    """Any array in it is read-only from now on."""
    for part in result if isinstance(result, tuple) else [result]:
        if isinstance(part, np.ndarray):
            part.flags.writeable = False
    return result
