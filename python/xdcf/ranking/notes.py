"""What a fit tells: how its domains are ranked, and what each placement learned from."""

from collections import defaultdict

import numpy as np

from xdcf.data.clock import Clock, date_of
from xdcf.data.index import Index
from xdcf.messages import ByInterface, Message, Option, counted, listed
from xdcf.ranking.query import STAND_INS, served_by
from xdcf.ranking.ranking import Ranking
from xdcf.ranking.scorer import Scorer


def domain_notes(ranking: Ranking, index: Index) -> list[str]:
    notes: list[str] = []
    if ranking.matches is not None:
        matched = counted(int(np.count_nonzero(ranking.matches.basis)), "item")
        shown = ByInterface("model.matches", "xdcf matches")
        notes.append(Message(f"Matched {matched} to those of another shop, as ", shown, " shows."))
    elif ranking.scorer_of is not None and index.shared == "none":
        advice = " Give their catalogues as ", Option("item_features"), "."
        notes.append(Message("Nothing links the shops.", *advice))
    for place, scorer in enumerate(ranking.scorers[1:], 1):
        names = listed(np.array(index.domains)[ranking.scorer_by_domain(index) == place].tolist())
        borrows = "elsewhere" in scorer.signals.fitted
        how = "with what the others know as signals" if borrows else "with no clear link to others"
        notes.append(f"Ranked {names} apart, {how}.")
    return notes


def placement_notes(scorer: Scorer, clock: Clock | None) -> list[str]:
    stats, by_note = scorer.signals.stats, defaultdict(list)
    dates = " to ".join(date_of(clock.real(x)) for x in scorer.period) if clock else ""
    held = f"the events of {dates}" if dates else "events that were held out"
    for placement in STAND_INS:
        name = served_by(placement, scorer.blends)
        if not scorer.blends[name].cases:
            note = "Too few events to learn {}: the fixed rule is a sum of the signals."
        elif name != placement:
            note = f"No cases of their own for {{}}: the fixed rule is to rank as for {name!r}."
        elif name == "next":
            note = f"Learned {{}} from users' last {'orders' if stats.has_orders else 'events'}."
        else:
            note = f"Learned {{}} from {held}."
        by_note[note].append(placement)
    notes = [note.format(listed(names)) for note, names in by_note.items()]
    if not stats.has_carts:
        notes.append("No orders are known, so similar items stand in for those bought together.")
    elif not stats.has_orders:
        outcome = "a user's events that are close in time are one"
        notes.append(f"No column names the orders, so {outcome}.")
    if not stats.users_return:
        notes.append("Hardly any user is known to return, so every history is taken for a visit.")
    return notes
