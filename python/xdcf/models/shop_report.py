"""``model.report()``: how a shop's lists do, for someone who does not know NDCG."""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Final, Self, cast

import numpy as np
import pandas as pd

from xdcf.arrays import Array, counts_of
from xdcf.data.catalogue.values import as_text, title_column
from xdcf.data.clock import LEAST_DATE, date_of
from xdcf.data.log.event_log import EventLog
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.errors import UnsupportedError
from xdcf.messages import counted
from xdcf.ranking.query import Query
from xdcf.report import plots
from xdcf.report.page import Card, Displayable, Page, Section

_WORDS: Final = tomllib.loads(files("xdcf.models").joinpath("shop_report.toml").read_text("utf-8"))
_MOST_USERS: Final = 20_000  # whose lists are counted
_ROWS: Final = 15  # of a table on the page
_FEWEST_PURCHASES: Final = 30  # for a share worth telling
_MISSED_SALES: Final = 20
_FIGURES: Final = ("caught", "best_sellers", "gain")
_FEE: Final = "fee or postage"
# A whole title, so that neither "coffee" nor "carriage clock" is one.
_FEE_TITLE: Final = re.compile(
    r"(?i)(\w+\W+){0,3}(postage|shipping|delivery|freight|fees?|(sur)?charges?|commission|"
    r"discount|adjustment|(shipping|package|order) (costs?|protection|insurance))|"
    r"(next day )?carriage|post|manual|samples|tip|donation|gift ?wrap(ping)?|p&p|versand(kosten)?"
)


@dataclass(frozen=True, eq=False)
class ShopReport(Displayable):
    """What ``model.report()`` gives. ``to_html`` writes it as a page.

    Attributes:
        placements: For each, its held-out ``purchases``, the share that the top ten ``caught``,
            that of ``best_sellers``, and the ``gain``. Each has the ``_margin`` of a 95% interval.
        products: Those on sale, with the ``share`` of home pages that show each, and for some
            ``why`` they might be left out.
        leave_out: The items of the products that have a ``why``, as ``deny=`` takes them.
        user_count: The customers whose home pages were counted.
        samples: Some lists, by their titles and reasons.
    """

    placements: pd.DataFrame
    products: pd.DataFrame
    leave_out: pd.DataFrame
    user_count: int
    samples: list[Card]

    @classmethod
    def of(cls, model: Any, users: Any) -> Self:
        index, log, usual = model.index, model.event_log, model.query([], placement="home")
        allowed = usual.allowed
        items = pd.DataFrame({"item": index.items.values()})
        if len(index.domains) > 1 and not index.items.shared:
            items["domain"] = np.array(index.domains)[index.items.home]
        items["title"] = items["item"].astype(str)
        if log.items and (name := title_column(log.items.table.column_names)):
            items["title"] = as_text(log.items.column(name)).to_pandas().fillna(items["title"])
        products = log.product_codes(len(items))

        buyers = np.random.default_rng(0).permutation(np.flatnonzero(log.histories.counts()))
        homes = usual.changed(users=buyers[:_MOST_USERS].astype(np.int32), ids=None, asked={})
        listed = model.lists(homes).items
        shown = counts_of(products[listed[listed >= 0]], len(items))
        items["share"] = shown[products] / max(len(homes.users), 1)
        is_fee = [bool(_FEE_TITLE.fullmatch(title.strip()[:99])) for title in items["title"]]
        items["why"] = np.where(is_fee, _FEE, _stopped(log, products, index.items.home)[products])

        asked = homes.take(np.arange(min(len(buyers), 3))) if users is None else model.query(users)
        asked.report()
        on_sale = items if allowed is None else items[allowed]
        on_sale = on_sale.sort_values("share", ascending=False, kind="stable")
        distinct = on_sale[~pd.Index(products[on_sale.index]).duplicated()]
        samples = _samples(model, asked, distinct.index[distinct["why"] == ""][:2], items["title"])
        leave_out = on_sale[on_sale["why"] != ""].drop(columns="share")
        return cls(_placements(model.ranking), distinct, leave_out, len(homes.users), samples)

    def page(self) -> Page:
        table, products, leave_out = self.placements, self.products, self.leave_out
        shown = products.drop(columns=["share", "why"])
        shown["on home pages"] = products["share"].map("{:.1%}".format)
        is_fee, is_stopped = products["why"] == _FEE, ~products["why"].isin([_FEE, ""])
        rule = f"deny={leave_out['item'][leave_out['why'] == _FEE].tolist()}"
        tables = {"shown": shown[products["share"] > 0], "fees": shown[is_fee]}
        tables["stopped"] = shown[is_stopped].assign(why=products["why"][is_stopped])
        parts: dict[str, Any] = {x: {"table": y[:_ROWS]} for x, y in tables.items() if len(y)}
        parts |= {"samples": {"cards": self.samples}, "placements": {"plots": _plots(table)}}
        values = {"rule": rule, "missed": _MISSED_SALES, "count": is_stopped.sum()}
        sections = [
            Section(words["title"], words["caption"].format(**values), **parts.get(name, {}))
            for name, words in _WORDS["sections"].items()
        ]
        return Page("How the lists do", str(self).splitlines(), sections)

    def __str__(self) -> str:
        words, products, lines = _WORDS["lead"], self.products, []
        for row in cast(list[dict[str, Any]], self.placements.to_dict("records")):
            side = "better" if row["gain"] > 0 else "worse"
            verdict = words[side if abs(row["gain"]) > row["gain_margin"] else "level"]
            place = _WORDS["places"][row["placement"]]
            lines.append(words["placement"].format(place=place, verdict=verdict, **row))
        lines = lines or [words["unmeasured"]]
        if count := (products["share"] > 0).sum():
            first, users = products.iloc[0], counted(self.user_count, "customer")
            facts = {"count": count, "listable": len(products), "share": count / len(products)}
            most_shown = {"title": " ".join(first["title"].split()), "most": first["share"]}
            lines.append(words["shown"].format(users=users, **facts, **most_shown))
        elif not self.user_count:
            lines.append(words["no_users"])
        if len(self.leave_out):
            fees = (products["why"] == _FEE).sum()
            stopped = (products["why"] != "").sum() - fees
            lines.append(words["leave_out"].format(fees=counted(fees, "product"), stopped=stopped))
        return "\n".join(lines)


def _placements(ranking: Any) -> pd.DataFrame:
    """Sets of domains that are ranked apart are added up."""
    rows, scorers = [], getattr(ranking, "scorers", ())
    for name in _WORDS["places"]:
        parts = [scorer.hits[name] for scorer in scorers if name in scorer.hits]
        if (total := sum(each.purchases for each in parts)) >= _FEWEST_PURCHASES:
            shares = sum(each.counts for each in parts) / total
            margins = 1.96 * np.sqrt(sum(each.variances for each in parts)) / total
            rows.append([name, total, *np.ravel([shares, margins], "F")])
    figures = [f"{name}{end}" for name in _FIGURES for end in ("", "_margin")]
    return pd.DataFrame(rows, columns=["placement", "purchases", *figures])


def _plots(table: pd.DataFrame) -> list[Any]:
    bars = []
    for row in table.to_dict("records"):
        for name, label in [("caught", "this model"), ("best_sellers", "best sellers")]:
            shares = row[name] + row[f"{name}_margin"] * np.array([0, -1, 1])
            bars.append([_WORDS["places"][row["placement"]], label, *100 * shares.clip(0, 1)])
    frame = pd.DataFrame(bars, columns=["place", "list", "value", "low", "high"])
    title, labels = "Caught by the top ten", ("% of held-out purchases", "")
    return [plots.intervals(title, frame, "place", "list", labels)] if bars else []


def _stopped(log: EventLog, products: Array, homes: Array) -> Array:
    """By product, when it last sold, if it has stopped. Time is counted in the shop's sales."""
    why, clock = np.full(len(products), "", object), log.clock
    sides = log.prepared_with_guests()
    dated = [x.take(x.having(WANTED) & (x.time > LEAST_DATE)) for x in sides if x.time is not None]
    if clock is None or not sum(map(len, dated)):
        return why
    times, items = (np.concatenate([getattr(x, name) for x in dated]) for name in ("time", "item"))
    sales = pd.Series(times).groupby(products[items]).agg(["min", "max", "size"])
    first, last = np.sort(times).searchsorted([sales["min"], sales["max"]], "right")
    since = pd.Series(last).groupby(homes[sales.index]).transform("max").to_numpy() - last
    # A few sales close together say little of an item's pace.
    has_stopped = (sales["size"] - 1) * since > _MISSED_SALES * (last - first + since / 4 + 1)
    ends = sales["max"][has_stopped]
    why[ends.index] = [f"last sold on {date_of(clock.real(time))}" for time in ends]
    return why


def _samples(model: Any, users: Query, products: Any, titles: Any) -> list[Card]:
    def entries(query: Query) -> list[tuple[str, bool]]:
        lists = model.lists(query.changed(reasons=not query.similar, k=5))
        names = titles[lists.items[lists.items >= 0]].tolist()
        if lists.because is not None:
            causes = lists.because[lists.items >= 0]
            for at, reason in enumerate(lists.to_pandas()["reason"]):
                is_another = causes[at] >= 0 and "before" not in reason
                names[at] += f" ({reason}: {titles[causes[at]]})" if is_another else f" ({reason})"
        return [(name, False) for name in names]

    cards = []
    for row in range(len(users.users)):
        one = users.take(np.array([row])).changed(placement="home")
        events = model.event_log.prepared.of_users(one.users)
        latest = pd.unique(titles[events.item[events.having(WANTED)][::-1]])[:5]
        lists = {"Latest purchases": [(name, False) for name in latest], "Home page": entries(one)}
        cards.append((f"Customer {one.ids.at(0) if one.ids else 'ABC'[row]}", lists))
    usual: Any = {"allowed": users.allowed, "market_rules": users.market_rules}
    stranger = Query(np.array([-1]), **usual)
    cards.append(("A first-time visitor", {"Home page": entries(stranger)}))
    for code in products:
        item = Query(np.array([code]), similar=True, **usual)
        cart = Sparse.of_lists(item.users[None], len(titles))
        lists = {"In the cart": entries(stranger.changed(placement="cart", baskets=cart))}
        with suppress(UnsupportedError):
            lists["Bought together"] = entries(item.changed(placement="together"))
            lists["Similar"] = entries(item)
        cards.append((titles[code], lists))
    return cards
