"""The commands that ask a saved model: for lists, and about pairs of user and item."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import xdcf
from xdcf.cli import options
from xdcf.cli.command import Options, argument, flag, given, switch
from xdcf.cli.file_options import FileOptions
from xdcf.cli.messages import say, worded
from xdcf.cli.output import Output
from xdcf.messages import joined
from xdcf.runtime import progress

_PAIRS: Final = argument("PAIRS", "A table of users and items; - for standard input.", None)
_WHERE_HELP: Final = """A condition: brand=own, or '{"price": {"max": 20}}'."""
_AVAILABLE_HELP: Final = "Leave out drafts and the like, as by default."
_CHUNK_ROWS: Final = 1 << 18


class CommonOptions(Options):
    """The options of any list of items. Each goes to the model under its own name."""

    domain: list[str] | None = options.DOMAIN
    columns: list[str] | None = options.COLUMNS
    catalogue: list[str] | None = options.CATALOGUE
    where: list[str] | None = flag("RULE", _WHERE_HELP)
    available_only: bool | None = switch("--available-only/--no-available-only", _AVAILABLE_HELP)
    boost: list[str] | None = flag("RULE", """A column of factors, or '{"brand": {"own": 1.5}}'.""")
    pin: list[str] | None = flag("ID=RANK", "An item that stands at this rank, as in sku9=1.")
    diversity: float | None = flag("0..1", "How far to spread a list over unlike items.")

    def keywords(self, files: FileOptions) -> dict[str, Any]:
        tables = {name: files.sources(x, main=name == "history") for name, x in self.inputs.items()}
        caps = options.named_values(self.given().get("max_per"), "--max-per", "brand=2")
        rules = {name: options.rules(getattr(self, name), name) for name in ("where", "pin")}
        texts = self.boost or []
        boosts = [x if {*x}.isdisjoint("{=") else options.rules([x], "boost") for x in texts]
        return self.given() | tables | given(max_per=caps, boost=boosts or None, **rules)


class ListOptions(CommonOptions):
    k: int | None = options.K
    allow: list[str] | None = flag("FILE", "List only these items: an ID a line, or a table.")
    deny: list[str] | None = options.DENY
    max_per: list[str] | None = flag("COLUMN=N", "At most N items with one value, as in brand=2.")
    offset: int | None = flag("N", "Skip so many entries, for a later page.")


class UserOptions(CommonOptions, options.RankingOptions):
    """Whose lists are wanted, and where they are shown."""

    users: list[str] | None = options.USER
    placement: str | None = flag("NAME", "Where the list is shown: home, next, again or visit.")
    basket: list[str] | None = flag("ID", "An item in the cart.", "--basket", "-b")
    history: list[str] | None = options.HISTORY
    clicked: list[str] | None = flag("ID", "An item of one visitor's history, oldest first.")
    stranger: bool = switch("--stranger", "List for a visitor of whom nothing is known.")
    reasons: bool = switch("--reasons", "Say why each item is listed.")

    def keywords(self, files: FileOptions) -> dict[str, Any]:
        self.history = files.main(self.history, needed=False) or None
        if self.clicked and self.history:
            raise xdcf.SettingError("Give --clicked or --history, not both.")
        if self.stranger and (self.users or self.clicked or self.history):
            raise xdcf.SettingError("--stranger has no --user, --clicked or --history.")
        keywords = super().keywords(files)
        clicked = keywords.pop("clicked", None)
        return keywords | given(history=[] if keywords.pop("stranger") else clicked)


class RecommendOptions(UserOptions, ListOptions):
    by: str | None = options.BY
    like: float | None = options.LIKE
    explain: bool = switch("--explain", "Add an invented review.")


class RerankOptions(UserOptions):
    items: list[str] | None = flag("FILE", "The items: an ID a line, or a table of user and item.")


class ItemOptions(Options):
    items: list[str] = flag("ID", "An item.", "--item", "-i", default=...)
    item_domain: str | None = flag("NAME", "The items' domain, for an ID that appears in several.")


class ListOutput(Output):
    """With the model whose lists are written."""

    model: Path = options.MODEL_FILE
    unknown: str = options.UNKNOWN

    def write_lists(
        self, call: str, keywords: dict[str, Any], asked: Options, files: FileOptions | None = None
    ) -> None:
        """``call`` is the model's method that makes a query of the ``keywords``."""
        self.check(self.model, asked)
        model = _stocked(self.model, keywords)
        query = getattr(model, call)(**keywords)
        if files is not None:
            files.require_all_applied()
        query.report(self.unknown)
        # Each chunk of an audience scores every user, so they are as large as memory safely allows.
        chunks = query.chunks(1 << 23) if query.placement == "audience" else query.chunks()
        self.write(model.lists(chunk).to_arrow() for chunk in progress(list(chunks), "Writing"))


def recommend(
    lists: RecommendOptions,
    output: ListOutput,
    files: FileOptions,
    scheduler: str | None = options.SCHEDULER,
) -> None:
    """List the best items for some users, for all, for a visitor or for a cart.

    Without --user, lists are for those in --history, or a visitor, or else every user.

    \b
    Examples:
      xdcf recommend shop.xdcf --user ann -k 10 --reasons --columns title
      xdcf recommend shop.xdcf --basket b1 --basket b2
      xdcf recommend shop.xdcf --placement again --deny sold_out.txt -o lists.csv
      xdcf recommend shop.xdcf --scheduler tcp://scheduler:8786 -o lists/
    """
    keywords = lists.keywords(files)
    if scheduler is None:
        return output.write_lists("query", keywords, lists, files)

    folder = output.output
    if lists.users or lists.basket or lists.clicked or lists.stranger:
        raise xdcf.SettingError("--scheduler lists all users, not a --user, visitor or --basket.")
    if folder is None or {output.format, folder.suffix[1:]} & {"text", "csv", "json", "jsonl"}:
        raise xdcf.SettingError("The workers write Parquet files. Name their folder with -o.")
    ranker = _stocked(output.model, keywords)
    with options.connect(scheduler, ranker) as client:
        count = ranker.write_lists(folder, client=client, **keywords)
    say(f"Wrote the lists of {count:,} users to {folder}.")
    files.require_all_applied()


def rerank(
    lists: RerankOptions,
    output: ListOutput,
    files: FileOptions,
    item: list[str] | None = flag("ID", "An item.", "--item", "-i"),
) -> None:
    """Put some items in order for each user, as for a category page. Every one comes back.

    \b
    Example:
      xdcf rerank shop.xdcf --user ann --item b1 --item b2
    """
    if bool(item) == bool(lists.items):
        raise xdcf.SettingError("Give either --item or --items.")
    output.write_lists("query", lists.keywords(files) | given(items=item), lists, files)


def similar(asked: ItemOptions, lists: ListOptions, output: ListOutput, files: FileOptions) -> None:
    """List the items that are most like some others.

    \b
    Example:
      xdcf similar shop.xdcf --item b1 -k 5 --columns title
    """
    output.write_lists("similar_query", asked.given() | lists.keywords(files), lists, files)


def bought_together(
    asked: ItemOptions, lists: ListOptions, output: ListOutput, files: FileOptions
) -> None:
    """List the complements of some items.

    \b
    Example:
      xdcf bought-together shop.xdcf --item b1 -k 5 --columns title
    """
    keywords = asked.given() | lists.keywords(files) | {"placement": "together"}
    output.write_lists("similar_query", keywords, lists, files)


def audience(asked: ItemOptions, output: ListOutput, k: int | None = options.K) -> None:
    """List the likeliest new buyers of some items.

    \b
    Example:
      xdcf audience shop.xdcf --item b1 -k 1000 -o buyers.csv
    """
    output.write_lists("similar_query", asked.given() | given(k=k, placement="audience"), asked)


def matches(output: Output, model: Path = options.MODEL_FILE) -> None:
    """List the items of separate shops that a model takes for one product.

    \b
    Example:
      xdcf matches shop.xdcf -o matches.csv
    """
    output.check(model)
    loaded: Any = xdcf.load(model)
    output.write([loaded.matches])


def report(
    model: Path = options.MODEL_FILE,
    page: Path | None = options.OUTPUT,
    html: Path | None = flag("PATH", "As in the other commands that draw a page.", hidden=True),
    leave_out: Path | None = flag("PATH", "Write fees and unsold products here, for --deny."),
    users: list[str] | None = options.USER,
    catalogue: Path | None = options.CATALOGUE,
    force: bool = options.FORCE,
) -> None:
    """Write one page on how a model's lists do, for a merchandiser.

    It names no customer but those given as --user. By default shop.xdcf gives shop.html.

    \b
    Example:
      xdcf report shop.xdcf -o shop.html --leave-out deny.csv
    """
    page = page or html or Path(f"{model.stem}.html")
    output = Output(output=leave_out, format=None, raw=False, force=force, html=page)
    output.check(model, catalogue)
    found = _stocked(model, given(catalogue=catalogue)).report(users)
    found.to_html(page, force=force)
    if leave_out is not None:
        output.write([found.leave_out.drop(columns="title")])
    print(worded(str(found)))
    say(f"Wrote {page}.")


def predict(
    output: Output,
    files: FileOptions,
    model: Path = options.MODEL_FILE,
    pairs: list[str] | None = _PAIRS,
    kind: str = flag("NAME", "mean, or median for the least absolute error.", default="mean"),
    proba: bool = switch("--proba", "Add the probability of each level."),
    history: list[str] | None = options.HISTORY,
    unknown: str = options.UNKNOWN,
) -> None:
    """Predict the rating of each user and item.

    \b
    Examples:
      xdcf predict shop.xdcf pairs.csv
      xdcf predict shop.xdcf pairs.csv --proba -o predictions.parquet
    """
    from xdcf.data.reading.api import read_table

    output.check(model, pairs, history)
    fitted: Any = xdcf.load(model)
    table = read_table(files.sources(files.main(pairs), main=True), "pairs")
    past = history and read_table(files.sources(history), "ratings", fitted.index)
    answers = fitted.predict(table, history=past, kind=kind, unknown=unknown).to_frame()
    files.require_all_applied("rating", "event", "quantity", "order")
    if proba:
        probabilities = fitted.predict_proba(table, history=past, unknown="ignore")
        answers = answers.join(probabilities.rename(columns="p_{:g}".format))
    output.write(_beside_pairs(table, answers))


class SamplingOptions(Options):
    temperature: float | None = flag("NUMBER", "0 always takes the likeliest word.")
    top_p: float | None = flag("SHARE", "Nucleus sampling: the share of probability to draw from.")
    max_words: int | None = options.MAX_WORDS
    seed: int = options.SEED
    unknown: str = options.UNKNOWN


def generate(
    sampling: SamplingOptions,
    output: Output,
    files: FileOptions,
    model: Path = options.MODEL_FILE,
    pairs: list[str] | None = _PAIRS,
) -> None:
    """Invent a review for each user and item, with a model of text such as DHCD.

    Nobody wrote these texts. For real sentences to show to customers, see xdcf quotes.

    \b
    Example:
      xdcf generate reviews.xdcf pairs.csv --max-words 40
    """
    from xdcf.data.reading.api import read_table

    output.check(model, pairs)
    fitted: Any = xdcf.load(model)  # which says so itself if it writes no text
    write, table = fitted.generate, read_table(files.sources(files.main(pairs), main=True), "pairs")
    files.require_all_applied("rating", "event", "quantity", "order")
    texts = write(table, **sampling.given())
    output.write(_beside_pairs(table, texts.to_frame("generated_review")))


def quotes(
    output: Output,
    files: FileOptions,
    lists: str = argument("LISTS", "As xdcf recommend writes them; - for standard input."),
    reviews: list[str] | None = argument("REVIEWS", "With reviews; NAME=FILE by domain.", None),
    sentences: int | None = flag("N", "The most sentences for an entry."),
    max_words: int | None = options.MAX_WORDS,
) -> None:
    """Quote real sentences from each listed item's reviews, chosen for the user.

    \b
    Example:
      xdcf recommend shop.xdcf --user ann | xdcf quotes - reviews.csv
    """
    output.check(lists, reviews := files.main(reviews))
    limits = given(sentences=sentences, max_words=max_words)
    found = xdcf.quotes(files.source_of(lists), files.sources(reviews, main=True), **limits)
    files.require_all_applied()
    output.write([found])


def _stocked(path: Path, keywords: dict[str, Any]) -> Any:
    """The model, with any ``catalogue``, which is taken out of the ``keywords``."""
    model = xdcf.load(path)
    if "catalogue" in keywords:
        model = model.with_catalogue(keywords.pop("catalogue"))
        say(joined(" ", model.notes))
    return model


def _beside_pairs(table: Any, answers: Any) -> Iterator[Any]:
    import pyarrow as pa

    keys = {"user": table.user, "item": table.item, "domain": table.domain}
    for start in range(0, max(len(table), 1), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        columns = {name: ids.ids(rows) for name, ids in keys.items() if ids is not None}
        yield pa.table(columns | {name: answers[name].iloc[rows] for name in answers})
