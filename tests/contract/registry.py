"""Every registered model, with settings that keep it quick on the suite's small data."""

import inspect

import xdcf
from tests.simulate import simulate
from xdcf.models.storage.loading import model_class

QUICK = {"TLMPM": {"source": simulate(seed=1)}}
QUICK["BayesCF"] = {"sweeps": 30}
QUICK |= {name: {"epochs": 2} for name in ("CDL", "CDN", "NCF")}
QUICK |= {
    name: {"epochs": 1, "hidden_size": 16} for name in ("CFGCN", "DHCD", "CharLSTM", "WordLSTM")
}


def names(base):
    found = {name: model_class(name) for name in xdcf.models.__all__}
    return [
        name
        for name, kind in found.items()
        if kind and issubclass(kind, base) and not inspect.isabstract(kind)
    ]


MODELS = names(xdcf.Model)
RATING_MODELS = names(xdcf.RatingModel)


def make(name, **settings):
    return getattr(xdcf, name)(**{"threads": 1, **QUICK.get(name, {}), **settings})
