"""The data that the commands are tried on."""

import io

import pandas as pd

from tests.simulate import simulate

FRAME = simulate(domains=["books", "music"])


def table(captured):
    return pd.read_csv(io.StringIO(captured.out))
