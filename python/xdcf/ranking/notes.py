"""What a fit tells of each placement: what it learned from, or what stands in for it."""

from collections import defaultdict

from xdcf.data.clock import Clock, date_of
from xdcf.messages import listed
from xdcf.ranking.placements import STAND_INS, served_by
from xdcf.ranking.scorer import Scorer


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
        notes.append(
            "No column names the orders, so a user's events that are close in time are one."
        )
    if not stats.users_return:
        notes.append("Hardly any user is known to return, so every history is taken for a visit.")
    return notes
