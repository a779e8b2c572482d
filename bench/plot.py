"""Draws a plot of the docs from a run: python -m bench.plot RESULTS.json PLOT.png [KIND]"""

import json
import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

TASKS = ["ml-100k", "ml-1m"]


def main(results, picture, kind="accuracy"):
    runs = json.loads(Path(results).read_text())["benchmarks"]
    rows = pd.DataFrame([run["extra_info"] | {"seconds": run["stats"]["min"]} for run in runs])
    draw = {"accuracy": accuracy, "sizes": sizes, "diversity": diversity}[kind]
    draw(rows).savefig(picture, dpi=110)


def diversity(rows):
    panels = rows[rows.table.str.startswith("Diversity")].groupby("task", sort=False)
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (title, part) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        ndcg = part.ndcg / part.ndcg.iloc[0]
        axes.plot(part.crowded, ndcg, "o-", color="#1f6fb2")
        for setting, *place in zip(part.diversity, part.crowded, ndcg, strict=True):
            axes.annotate(f"{setting:g}", place, (6, -11), textcoords="offset points", fontsize=9)
        axes.set(title=title, xlabel="lists with four or more titles of one family")
        axes.set(ylabel="NDCG@10, of that at diversity 0", ylim=(0.76, 1.02))
        axes.margins(x=0.08)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:.0%}")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def sizes(rows):
    panels = rows[rows.table.str.contains("size")].groupby("task", sort=False)
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, (title, part) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        axes.plot(part.events, part.together, "o-", color="#1f6fb2", label="together")
        axes.plot(part.events, part.alone, "o-", color="#777777", label="alone")
        for row in part.dropna(subset="alone").itertuples():
            gain = f"{round(100 * (row.together / row.alone - 1)):+}%".replace("+0", "0")
            place = row.events, max(row.together, row.alone)
            axes.annotate(gain, place, (-3, 8), textcoords="offset points", ha="center", fontsize=8)
        axes.set_xscale("symlog", linthresh=100, linscale=0.6)
        axes.set(title=title, xlabel="events in the thin domain", ylabel="NDCG@10")
        axes.set(xlim=(-30, 2 * part.events.max()), ylim=(0, 1.2 * part.together.max()))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return figure


def accuracy(rows):
    rows = rows[rows.table.str.contains("beside")].assign(
        task=lambda each: each.task.str.removesuffix(", from prepared")
    )
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(TASKS)), TASKS, strict=True):
        for row in rows[rows.task == task].itertuples():
            colour, rise = ("#1f6fb2", -15) if row.library.startswith("xdcf") else ("#777777", 7)
            axes.plot(row.seconds, row.RMSE, "o", color=colour)
            axes.annotate(
                row.library,
                (row.seconds, row.RMSE),
                (0, rise),
                textcoords="offset points",
                ha="center",
                color=colour,
            )
        axes.set(title=task, xscale="log", xlabel="seconds to fit, on two cores", ylabel="RMSE")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.margins(0.17, 0.2)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    main(*sys.argv[1:])
