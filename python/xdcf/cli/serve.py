"""The command that serves a model over HTTP."""

import logging
import os
from pathlib import Path
from typing import Final

from xdcf.cli import options
from xdcf.cli.command import flag, names_flag
from xdcf.cli.messages import say
from xdcf.errors import SettingError
from xdcf.runtime import usable_cores

# Each worker takes memory of its own, so a large machine gets more only when asked.
_USUAL_WORKERS: Final = 4
_WORKERS_HELP: Final = f"Processes. Default: one a core, up to {_USUAL_WORKERS}."
_LIST_TOKEN_HELP: Final = "Holds a token that can only ask for lists. Default: $XDCF_LIST_TOKEN."
_LOCAL: Final = "127.0.0.1"


def serve(
    model: Path = options.MODEL_FILE,
    columns: list[str] | None = options.COLUMNS,
    rule_columns: list[str] | None = names_flag("More that rules may name. They are never shown."),
    catalogue: Path | None = options.CATALOGUE,
    deny: Path | None = options.DENY,
    host: str = flag("ADDRESS", "Where to listen. All but loopback need a token.", default=_LOCAL),
    port: int = flag("N", "0 takes any free one.", default=8000, min=0, max=65535),
    workers: int | None = flag("N", _WORKERS_HELP, min=1, max=256),
    token_file: Path | None = flag("FILE", "Holds the token for requests. Default: $XDCF_TOKEN."),
    list_token_file: Path | None = flag("FILE", _LIST_TOKEN_HELP),
    store: str | None = options.STORE,
    trial: str | None = options.TRIAL,
    allow_host: list[str] | None = flag("NAME", "Accept this Host header."),
    allow_origin: list[str] | None = flag("URL", "Let this site's pages call."),
    shutdown_delay: float = flag("SECONDS", "Go on for so long after SIGTERM.", default=5, min=0),
) -> None:
    """Serve a model over HTTP, with a page to look at its lists. Needs the extra [serve].

    A new model, --catalogue or --deny file in the old one's place is taken without a restart. With
    --store it takes events, products and deletions, which count in the next list.

    \b
    Examples:
      xdcf serve shop.xdcf --columns title --deny sold_out.txt
      xdcf serve shop.xdcf --store events.db --trial best-sellers=0.1
      curl "http://127.0.0.1:8000/v1/recommend?user=ann&k=3"
    """
    from xdcf.live.store import Store
    from xdcf.live.trials import Trial
    from xdcf.serving.live import Live
    from xdcf.serving.middleware import Access, is_loopback
    from xdcf.serving.snapshots import Watcher
    from xdcf.serving.workers import listen, run

    token, list_token = _token("XDCF_TOKEN", token_file), _token("XDCF_LIST_TOKEN", list_token_file)
    name = f"[{host}]" if ":" in host else host
    if is_loopback(host):
        hosts = [name, *(allow_host or ())]
    elif token is None:
        problem = f"Other machines could reach {host!r}, so it needs a token"
        raise SettingError(f"{problem}: set XDCF_TOKEN, or pass --token-file.")
    else:
        hosts = allow_host or ["*"]  # a site that points its name here still lacks the token
    access = Access(token, tuple(hosts), tuple(allow_origin or ()), list_token)
    arms = None if trial is None else Trial.of(trial)
    opened = None if store is None else Store.open(store, create=True)
    if arms and not opened:
        say("Warning: without --store, the trial's results are not recorded.")
    served = model, deny, columns or (), catalogue, rule_columns or ()
    watcher = Watcher(*served, opened, arms, shares=True)
    for kind, file in watcher.snapshot.files.items():
        for note in watcher.snapshot.model.notes if kind == "catalogue" else file.notes:
            say("Warning: " * (kind == "deny"), note)

    listener, workers = listen(host, port), workers or min(usable_cores(), _USUAL_WORKERS)
    live = Live.of(opened, arms)
    say(f"Serving {model} at http://{name}:{listener.getsockname()[1]} until Ctrl-C.")
    logging.getLogger("xdcf.serving").setLevel(logging.INFO)  # swaps, even without --verbose
    run(watcher, listener, access, workers, shutdown_delay, live)


def _token(variable: str, file: Path | None) -> str | None:
    """It is never an argument, which other users of the machine could read."""
    if file is not None:
        return file.read_text("utf-8-sig", errors="replace").strip()
    return os.environ.get(variable, "").strip() or None
