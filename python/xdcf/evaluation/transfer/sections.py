"""The sections of the transfer report's page. The frames are those of a ``TransferReport``."""

from collections.abc import Callable, Collection
from typing import Final

import pandas as pd

from xdcf.evaluation.transfer.verdict import MEASURES
from xdcf.report import plots
from xdcf.report.page import Section, format_intervals

SUBJECTS: Final = {"ndcg": "Lists", "rmse": "Predicted ratings"}


def key(subjects: Collection[str], target: str, k: int) -> str:
    """The terms of the answer."""
    terms = [
        f"To fit together is to train one model on {target} and the other data; to fit apart is "
        f"to train it on {target} alone. The percentages compare the two."
    ]
    if "lists" in subjects:
        terms.append(
            f"A list of {k} is better if it has more of what the user really chose, nearer the top."
            " A stranger is a visitor of whom nothing is known."
        )
    if "ratings" in subjects:
        terms.append("A predicted rating is more accurate if it is nearer the one that was given.")
    return " ".join([*terms, "A likely range allows for chance, with 95% confidence."])


def examples(
    entries: pd.DataFrame, target: str, other: str, users_of: Callable[[str], str]
) -> Section:
    cards = []
    for (user, group), rows in entries.groupby(["user", "group"], sort=False):
        past = rows[rows["list"] == "history"]
        named = past["title"] + (" (" + past["domain"] + ")").where(past["domain"] != "", "")
        lists = {"From their history": [(name, False) for name in named] or [("Nothing", False)]}
        for name, heading in [("alone", f"Without {other}"), ("together", f"With {other}")]:
            listed = rows[rows["list"] == name]
            lists[heading] = list(zip(listed["title"], listed["wanted"], strict=True))
        cards.append((f"User {user}, one of the {users_of(str(group))}", lists))
    return Section(
        "What users would see",
        f"The top of a few users' lists for {target}. A tick marks an item that the user really "
        "chose, which was hidden from the model. Each is typical: their lists changed about as "
        "much as those of others like them. The answer above rests on all the users tested.",
        cards=cards,
    )


def method(overlap: pd.DataFrame, target: str, model: str, folds: int, moment: str) -> Section:
    test = f"what they did from {moment} on" if moment else "what was hidden"
    return Section(
        "How it was tested",
        f"Part of some users' history in {target} was hidden, to make newcomers of them. The model "
        f"({model}) was trained with and without the other data, and tested on {test}. As a "
        "control, it was also trained with that data's users, items or descriptions shuffled, "
        f"which breaks its link to {target}. All this was done {folds} times, hiding different "
        f"rows. The table shows what each source of other data has in common with {target}. Of "
        "many sources, only the largest are tested singly.",
        table=overlap,
    )


def gains(table: pd.DataFrame, target: str, k: int, name_of: Callable[[str], str]) -> Section:
    *single, whole = table["source"].unique()
    drawn = []
    for source in [whole, *single]:
        for metric, measure in MEASURES.items():
            rows = table[(table["source"] == source) & (table["metric"] == metric)]
            if len(rows := rows[rows["alone"] > 0]):
                arms = pd.concat([_in_percent(rows, "real"), _in_percent(rows, "control")])
                title = f"{SUBJECTS[metric]}, adding {name_of(source)}"
                labels = "gain in percent", f"items in {target}"
                drawn.append(plots.intervals(title, arms, "group", "arm", labels, measure.trivial))
    measures = {
        "ndcg": f"Lists are measured by NDCG@{k}, which runs from 0, when none of the user's "
        f"choices is in the top {k}, to 1, when they fill the top places.",
        "rmse": "Predicted ratings are measured by RMSE, the root of their mean squared error.",
    }
    return Section(
        "Who gains",
        f"Users are grouped by how many items of {target} the model knew them to have. Each dot is "
        "a gain, and its line the likely range. A change inside the grey band is too small to "
        "matter. A gain counts only if its whole line is right of the band and it also beats the "
        "control; a loss, if its whole line is left of it. "
        + " ".join(text for metric, text in measures.items() if metric in set(table["metric"])),
        drawn,
    )


def statistics(table: pd.DataFrame) -> Section:
    figures = ["users", "alone", "together", "control", "gain"]
    shown = table[["source", "group", "metric", "effect", *figures]]
    return Section(
        "Statistics",
        "The same in figures: each measure fitted alone, together and with the control, and the "
        "gain. p is how often chance would give such a result if the true change were trivial or, "
        "for a gain, no more than the control's; under 0.05 counts as clear. The ranges and p are "
        "corrected for the number of rows.",
        table=shown.assign(percent_gain=format_intervals(table, "percent", "+.1f"), p=table["p"]),
    )


def correlation(cells: pd.DataFrame | None, target: str) -> Section:
    drawn = []
    if cells is not None and len(cells) > 1:
        if target in cells and len(cells) > plots.MOST_ROWS:
            nearest = cells[target].abs().nlargest(plots.MOST_ROWS).index
            cells = cells.loc[nearest, nearest]
        drawn.append(plots.grid("Correlation between domains", cells, "{:.2f}", -1, 1))
    return Section(
        "Why ratings gain",
        "How far a user's ratings in one domain go with their ratings in another, as the model "
        "learned it: 1 is fully, and 0 not at all.",
        drawn,
    )


def _in_percent(rows: pd.DataFrame, arm: str) -> pd.DataFrame:
    prefix = "control_" if arm == "control" else ""
    ends = rows[[f"{prefix}gain", f"{prefix}low", f"{prefix}high"]].div(rows["alone"], axis=0) * 100
    return ends.set_axis(["value", "low", "high"], axis=1).assign(group=rows["group"], arm=arm)
