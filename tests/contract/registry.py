"""Every registered model, with settings that keep it quick on the suite's small data."""

import xdcf
from tests.simulate import simulate
from xdcf.models.base import model_class

QUICK = {"TLMPM": {"source": simulate(seed=1)}}
QUICK["BayesCF"] = {"sweeps": 30}
QUICK |= {name: {"epochs": 2} for name in ("CDL", "CDN", "NCF")}
QUICK |= {
    name: {"epochs": 1, "hidden_size": 16} for name in ("CFGCN", "DHCD", "CharLSTM", "WordLSTM")
}

_BASES = (None, xdcf.Model, xdcf.Recommender, xdcf.RatingModel)
MODELS = [name for name in xdcf.models.__all__ if model_class(name) not in _BASES]
RECOMMENDERS = [name for name in MODELS if model_class(name).abilities.recommends]
RATING_MODELS = [name for name in MODELS if model_class(name).abilities.predicts]
# One of each way to make lists. The other rating models make theirs as Biases does.
LIST_MAKERS = ["Ranker", "Popular", "Biases", "BayesCF"]


def make(name, **settings):
    return getattr(xdcf, name)(**{"threads": 1, **QUICK.get(name, {}), **settings})
