"""The axes and ranges that a saved field declares."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pytest

from xdcf.arrays import Codes, Doubles
from xdcf.storage.shapes import ByUser, MisfitError, Sizes, UserArrays, check_all

SIZES = Sizes(users=3, items=4, domains=1, levels=5, level_counts=np.array([5], np.int32))


@dataclass(frozen=True)
class Part(UserArrays):
    factors: Annotated[Doubles, "users", "rank"]
    limits: Annotated[Doubles, 2, "rank", (0, 1)]
    biases: ByUser[Doubles | None] = None
    strongest: Annotated[Codes | None, "levels - 1", (-1, "rank")] = None


PART = Part(np.zeros((3, 5)), np.zeros((2, 5)), strongest=np.array([-1, 0, 4, 4]))


@pytest.mark.parametrize(
    "wrong",
    [
        {"factors": np.zeros((4, 5))},
        {"factors": np.zeros(3)},
        {"limits": np.zeros((3, 5))},
        {"limits": np.zeros((2, 6))},
        {"limits": np.full((2, 5), 2.0)},
        {"biases": np.zeros(4)},
        {"strongest": np.zeros(5, int)},
        {"strongest": np.full(4, 5)},
        {"strongest": np.full(4, -2)},
    ],
)
def test_an_array_must_be_as_declared(wrong):
    check_all(PART, SIZES)
    with pytest.raises(MisfitError, match=f"Part.{next(iter(wrong))} "):
        check_all(replace(PART, **wrong), SIZES)


def test_an_absent_array_stays_absent_when_users_go():
    check_all(PART.keep_users(np.array([0, 2])), replace(SIZES, users=2))
