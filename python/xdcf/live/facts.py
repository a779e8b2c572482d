"""What ``xdcf info`` says of a model's file, or of a store."""

from pathlib import Path

import numpy as np
import sqlalchemy as sa

from xdcf.data.clock import LEAST_DATE
from xdcf.live.database import EVENTS, ITEMS, PER_SECOND, TRIALS, VERSION
from xdcf.live.kept import kept_files
from xdcf.live.store import Store
from xdcf.models.loading import load
from xdcf.storage.model_file import version_of


def facts_of(place: str) -> dict[str, str]:
    """By name, leaving out those that do not apply."""
    is_store = "://" in place
    if not is_store and Path(place).is_file():
        with open(place, "rb") as file:
            is_store = file.read(6) == b"SQLite"
    facts = _of_store(Store.open(place)) if is_store else _of_model(Path(place))
    return {name: value for name, value in facts.items() if value}


def _of_model(path: Path) -> dict[str, str]:
    model, (version, layout) = load(path), version_of(path)
    log, index = model._fitted.log.get(), model.index
    parts = [*filter(None, [log.histories, log.guests])]
    times = np.concatenate([[], *(x.time for x in parts if x.time is not None)])
    codes = np.concatenate([np.zeros(0, np.uint8), *(x.kind for x in parts if x.kind is not None)])
    times, position = times[times > LEAST_DATE], log.store.position if log.store else 0
    by_kind = zip(log.kinds, np.bincount(codes), strict=False)
    return {
        "model": type(model).__name__,
        "version": version,
        "format": str(layout),
        "written": _moment(path.stat().st_mtime),
        "events": _counts(sum(map(len, parts)) + log.left_out, dict(by_kind)),
        "dates": _period(times.min(), times.max()) if len(times) else "",
        "users": f"{len(index.users):,}",
        "items": f"{len(index.items):,}",
        "domains": ", ".join(filter(None, index.domains)),
        "store": f"read up to {_moment(position / PER_SECOND)}" if position else "",
        "kept": ", ".join(f"{x.name} ({version_of(x)[0]})" for x in reversed(kept_files(path))),
    }


def _of_store(store: Store) -> dict[str, str]:
    count, times = sa.func.count(), EVENTS.c.timestamp
    with store.connect() as connection:
        kinds = connection.execute(sa.select(EVENTS.c.event, count).group_by("event")).all()
        first, last = connection.execute(sa.select(sa.func.min(times), sa.func.max(times))).one()
        products = connection.scalar(sa.select(sa.func.count(ITEMS.c.item.distinct())))
        trials = connection.execute(sa.select(TRIALS).order_by("position")).all()
    return {
        "store version": str(VERSION),
        "events": _counts(sum(x for _, x in kinds), {name or "other": x for name, x in kinds}),
        "dates": _period(first, last) if kinds else "",
        "products": f"{products:,}",
        "deleted IDs": f"{len(store.deletions()):,}",
        "trials": "; ".join(f"{x or 'none'} from {_moment(at / PER_SECOND)}" for at, x in trials),
    }


def _counts(total: int, by_kind: dict[str, int]) -> str:
    parts = ", ".join(f"{count:,} {name}" for name, count in sorted(by_kind.items()))
    return f"{total:,} ({parts})" if by_kind.keys() - {"other"} else f"{total:,}"


def _period(first: float, last: float) -> str:
    return f"{_moment(first)} to {_moment(last)}"


def _moment(seconds: float) -> str:
    return f"{np.datetime64(int(seconds), 's')}"[:-3].replace("T", " ") + " UTC"
