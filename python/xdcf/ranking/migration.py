"""The ranking in a file of format 2, whose blend knew its features by their places alone."""

import tomllib
from pathlib import Path
from typing import Any, Final

import numpy as np

from xdcf.arrays import Array, Floats, padded
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Embeddings, Links, Signal, Solver, Weighting
from xdcf.ranking.scorer import Blend, Scorer, Signals
from xdcf.ranking.stats import EventStats
from xdcf.storage.packing import pack, unpack

_NAMES: Final = tomllib.loads(Path(__file__).with_name("format_2.toml").read_text())
_WEIGHTINGS: Final = {0: "all", 1: "latest", 4: "last"}  # by their decay; any other is "recent"
_CONTENT: Final = "content.factors"


def upgrade_scorers(ranking: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Put today's scorers in the place of the old ones, in a file's tree and its arrays."""
    path = "ranking.scorers"
    old = {key: arrays.pop(key) for key in list(arrays) if key.startswith(path)}
    scorers = tuple(map(_scorer, _with_arrays(ranking["scorers"], path, old)))
    ranking["scorers"] = pack(scorers, path, arrays)


def _with_arrays(node: Any, path: str, arrays: dict[str, Array]) -> Any:
    if isinstance(node, dict):
        return {key: _with_arrays(node[key], f"{path}.{key}", arrays) for key in node}
    if isinstance(node, list):
        return [_with_arrays(each, f"{path}.{at}", arrays) for at, each in enumerate(node)]
    return unpack(Array, node, path, arrays) if path in arrays else node


def _scorer(old: dict[str, Any]) -> Scorer:
    fitted, traits = old["signals"]["fitted"], old["signals"]["traits"]
    del traits["target"], traits["pools_kinds"]
    stats = EventStats(**traits | {"kind_weights": np.abs(traits["kind_weights"][:256])})
    parts = {name: _signal(name, each, stats) for name, each in fitted.items()}
    signals = Signals(parts, old["signals"]["members"], old["signals"]["domains"], stats)

    scores = [f"{name}.{label}" for name, x in signals.links.items() for label in x.weightings]
    padding = [""] * (padded(len(scores) + 4) - len(scores) - 4)
    names = [f"{name}.log_score" for name in scores] + padding + _NAMES["last_logs"]
    names += [f"{name}.relative_score" for name in scores] + padding + _NAMES["last_roots"]
    names += _NAMES["fixed"]
    names += [name for name in signals.columns if name not in names]
    blend = old["blend"]
    names += [""] * (len(blend["shortlist"]) - len(names))
    # The features that are dropped here belonged to signals that the model lacks.
    learned = (blend[name] for name in ("shortlist", "weights", "limits", "depth"))
    blend = Blend(tuple(names), *learned).over(signals.features)
    if _CONTENT in signals.embeddings:  # the first stage saw this cosine only where it stood in
        weights, place = blend.retrieval_weights, signals.features.index
        weights[place(f"{_CONTENT}.stand_in_cosine")] = weights[place(f"{_CONTENT}.cosine")]
    return Scorer(signals, {"home": blend})


def _signal(name: str, old: dict[str, Any], stats: EventStats) -> Signal:
    links, embeddings = {}, {}
    for label, table in zip(_NAMES["tables"].get(name, ()), old["tables"], strict=False):
        weightings = {}
        for each in table["weightings"]:
            by_decay = _WEIGHTINGS.get(each["per_event"], "recent")
            weightings["liked" if each["by_liking"] else by_decay] = Weighting(*each.values())
        share = float(name == "neighbours")
        links[label] = Links(Sparse(**table["links"]), weightings, table["by_profile"], share)
    if als := old["als"]:
        embeddings["factors"] = Embeddings(als.pop("items"), Solver(**als))
    if old["content_factors"] is not None:
        embeddings["factors"] = Embeddings(old["content_factors"], space="als.factors")
    terms = {} if old["terms"] is None else {"terms": Sparse(**old["terms"])}
    columns = {} if old["columns"] is None else _columns(name, old["columns"], stats)
    return Signal(columns, links, embeddings, terms, old["own_history"])


def _columns(signal: str, matrix: Floats, stats: EventStats) -> dict[str, Floats]:
    labels = list(_NAMES["columns"][signal])
    if signal != "popularity":
        return dict(zip(labels, matrix.T, strict=True))
    if stats.repeats or stats.has_evidence_kinds:
        labels.append("repeat_rate")
    if stats.has_stars:
        labels.append("mean_rating")
    if stats.has_domains:
        labels += ["domain_users", "domain_items"]
    # The core worked these two out, the first with its quick logarithm.
    percent = 100 * matrix[:, 0]
    logs = (percent + np.float32(0.05)).view(np.int32) * (0.693147 / 2**23) - 88
    derived = {"log_share": logs, "root_share": np.sqrt(percent / 100.05)}
    return derived | dict(zip(labels, matrix.T, strict=True))
