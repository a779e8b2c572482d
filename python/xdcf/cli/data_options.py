"""From a command's files and settings to the data and the model of a fit."""

import re
from typing import Any, Final

import xdcf
from xdcf.cli.command import Options, argument, flag, given
from xdcf.cli.file_options import FeatureOptions, split_name
from xdcf.cli.messages import say
from xdcf.cli.options import EVENT_ROLE, LIKE, MODEL, SEED, by_name, named_values, split_value

_FORMS: Final = "a file, folder or glob, - for standard input, or NAME=FILE for each domain"
_DUPLICATES_HELP: Final = "Of a pair's ratings keep the last, first or mean, or raise."


class DataOptions(FeatureOptions):
    """The main files, and what to make of their rows."""

    data: list[str] | None = argument("DATA", f"Ratings, orders or clicks: {_FORMS}.", None)
    shared: str | None = flag("IDS", "What the domains have in common: users, items, both or none.")
    scale: list[str] | None = flag("[DOMAIN=]LOW,HIGH", "The ratings' scale; a step may follow.")
    like: float | None = LIKE
    duplicates: str = flag("ACTION", _DUPLICATES_HELP, default="last")

    @property
    def files(self) -> list[str]:
        return self.main(self.data)

    @property
    def policy(self) -> dict[str, Any]:
        """The options of ``read_events`` that are about all the files together."""
        scales = by_name(map(_scale, self.scale or []), "--scale")
        if "" in scales and len(scales) > 1:
            advice = "Name the domain in every --scale, as in music=1,10, or give one."
            raise xdcf.SettingError(advice)
        return {"shared": self.shared, "like": self.like, "scale": scales.get("", scales or None)}

    def read(self, *models: Any, quiet: bool = False, rows: Any = None) -> "xdcf.Events":
        """``FILE`` as one table, or ``NAME=FILE...`` as domains; or these ``rows`` in their place.

        They are ratings if they have any, unless all the ``models`` want events alone.
        """
        from xdcf.data.reading.api import read_ratings_or_events

        named: dict[Any, list[xdcf.Source]] = {}
        if rows is not None:
            named[None] = [xdcf.Source(rows, invalid=self.invalid)]  # type: ignore[arg-type]
        files = self.main(self.data, needed=not rows)
        for name, file in map(split_name, files):
            named.setdefault(name, []).append(self.source_of(file, main=True))
        abilities = [getattr(model, "abilities", None) for model in models or [None]]
        only_events = all(each and each.fits_events and not each.predicts for each in abilities)
        options: dict[str, Any] = self.policy | {"duplicates": self.duplicates}
        if None not in named:
            events = xdcf.combine(named, holds="events" if only_events else None, **options)
        elif len(named) > 1:
            raise xdcf.SettingError("Name every file's domain, as in books=books.csv, or none.")
        elif len(files) > 1:
            example = "books=books.csv music=music.csv --shared users"
            advice = "For parts of one table, give their folder, or a glob in quotes."
            raise xdcf.SettingError(f"Name each file's domain, as in {example}. {advice}")
        else:
            read: Any = xdcf.read_events if only_events else read_ratings_or_events
            events = read(named[None], **options)
        if events.rating is None and (self.scale or self.missing or self.like is not None):
            problem = "are about ratings, but no rating column was found."
            advice = "Name it with --rating-column, or leave those options out."
            raise xdcf.DataError(f"--scale, --like and --missing {problem} {advice}")
        return events if quiet else _with_notes_said(events)


class TrainingData(DataOptions):
    """With the other data that a fit can learn from."""

    interactions: list[str] | None = flag("FILE", "More purchases or views.")
    source: str | None = flag("FILE", "Ratings, or a .xdcf model, of a domain that shares no IDs.")

    def read_source(self) -> Any:
        if self.source is None or self.source.lower().endswith(".xdcf"):
            return self.source and xdcf.load(self.source)
        duplicates: Any = self.duplicates
        return _with_notes_said(xdcf.read(self.source_of(self.source), duplicates=duplicates))


def _with_notes_said(events: "xdcf.Events") -> "xdcf.Events":
    for note in events.notes:
        say(note)
    return events


def _scale(text: str) -> tuple[str, tuple[float | None, ...]]:
    name, _, ends = text.rpartition("=")
    try:
        return name, tuple(None if part == "none" else float(part) for part in ends.split(","))
    except ValueError:
        raise xdcf.SettingError(f"--scale takes numbers, as in 1,5, not {text!r}.") from None


class SettingOptions(Options):
    """The settings that also ``xdcf compare`` gives to its models."""

    target_event: str | None = flag("KIND", "The kind of event to predict.")
    holdout: str | None = flag("SPLIT", "What Ranker learns to predict: time, last or random.")
    product: str | None = flag("COLUMN", "The catalogue's column that groups variants.")
    seed: int = SEED

    @property
    def of_ranker(self) -> dict[str, Any]:
        return given(target=self.target_event, holdout=self.holdout, product=self.product)


class ModelOptions(SettingOptions):
    model: str | None = MODEL
    settings: list[str] | None = flag("NAME=VALUE", "A setting of the model.", "--set")
    event_role: list[str] | None = EVENT_ROLE
    threads: int | None = flag("N", "Threads for a fit. Default: every core.")

    def with_data(self, data: DataOptions, rows: Any = None) -> "tuple[Any, xdcf.Events]":
        """The model, and the data as it takes them. If no model is named, the data choose it."""
        name = self.model or ("Ranker" if self.of_ranker else None)
        model = name and self.build(name)  # a wrong setting need not wait for the data
        events = data.read(model, rows=rows)
        if not model:
            rated = isinstance(events, xdcf.Ratings)
            name = "BayesCF" if rated else "Ranker"
            say(f"The rows are {'ratings' if rated else 'events'}, so the model is {name}.")
            if not rated and events.scales:
                say("Their ratings shape its lists. To predict ratings too, pass --model BayesCF.")
            model = self.build(name)
        return model, events

    def build(self, name: str) -> Any:
        roles = named_values(self.event_role, "--event-role", "skip=dislike")
        chosen = given(seed=self.seed or None, threads=self.threads, event_roles=roles)
        return model_of(name, *self.settings or [], chosen=self.of_ranker | chosen)


def model_of(text: str, *settings: str, chosen: dict[str, Any] | None = None, seed: int = 0) -> Any:
    """The model that ``Name`` or ``Name:setting=value,...`` stands for.

    Its settings may replace the ``seed``, but must agree with those ``chosen`` by other options.
    """
    name, _, own = text.partition(":")
    pairs = list((chosen or {}).items())
    for each in [*filter(None, re.split(r",(?=\w+=)", own)), *settings]:
        setting, value = split_value(each, "--set", "factors=32")
        pairs.append((setting.replace("-", "_"), value))
    others = ("Abilities", "Model", "RatingModel", "Recommender")
    names = {x.lower(): x for x in dir(xdcf.models) if x[0].isupper() and x not in others}
    if name.lower() not in names:
        known = ", ".join(names.values())
        raise xdcf.SettingError(f"There is no model {name!r}. There are: {known}.")
    model = getattr(xdcf, names[name.lower()])()
    return model.set_params(**({"seed": seed} | by_name(pairs, "--set")))
