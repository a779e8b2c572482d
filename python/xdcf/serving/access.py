"""Who may ask: the address, the Host header, the token and other sites' pages."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field
from typing import Any, Final

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from xdcf.errors import SettingError

_LOOPBACK_NAMES: Final = ("localhost", "127.0.0.1", "[::1]")
# The page holds no data, and a load balancer has no token.
_OPEN_PATHS: Final = ("/", "/health")
_ADDRESS: Final = re.compile(r"([0-9.]+|\[[0-9a-fA-F:.]+\])(:[0-9]+)?")


@dataclass(frozen=True)
class Access:
    """The settings of ``create_app`` that have these names."""

    token: str | None = field(default=None, repr=False)
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise SettingError("The token must be one word of ASCII characters, and not empty.")
        for host in self.hosts:
            if not re.fullmatch(r"\*|(\*\.)?[\w.-]+|\[[\w:]+\]", host):
                raise SettingError(f"Give a host as in shop.example, with no port, not {host!r}.")
        for origin in self.origins:
            if not re.fullmatch(r"\*|\w+://[^/*]+", origin):
                raise SettingError(f"Give an origin as in https://shop.example, not {origin!r}.")

    def middleware(self) -> list[Middleware]:
        """Outermost first. A browser asks for leave to cross origins without the token."""
        # Without this check, any site could read the answers by pointing its own name at loopback.
        hosts = [*_LOOPBACK_NAMES, *self.hosts]
        layers = [Middleware(_HostCheck, allowed_hosts=hosts, www_redirect=False)]
        if self.origins:
            allowed: Any = {"allow_methods": ["GET", "POST"], "allow_headers": ["Authorization"]}
            layers.append(Middleware(CORSMiddleware, allow_origins=self.origins, **allowed))
        return [*layers, Middleware(_Gate, self)]

    def admits(self, scope: Scope) -> bool:
        """With no token and no named host, only a connection to loopback is admitted.

        That protects an application which someone else's server has bound to a public address.
        """
        if self.token is None:
            address, port = scope.get("server") or ("", None)  # a Unix socket has no port
            return bool(self.hosts) or port is None or is_loopback(address)
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(token.strip().encode(), self.token.encode())
        return is_right and scheme.lower() == "bearer"


class _HostCheck(TrustedHostMiddleware):
    """Admits probes, whose Host is an address or absent. Rebinding needs a name."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_probe = scope["type"] == "http" and own_path(scope) in (*_OPEN_PATHS, "/metrics")
        is_probe = is_probe and bool(_ADDRESS.fullmatch(Headers(scope=scope).get("host", "0")))
        await (self.app if is_probe else super().__call__)(scope, receive, send)


@dataclass
class _Gate:
    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, is_http = self.app, scope["type"] == "http"
        if is_http and not (self.access.admits(scope) or own_path(scope) in _OPEN_PATHS):
            detail = "This address needs the service's token, as Authorization: Bearer TOKEN."
            app = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


def is_loopback(host: str) -> bool:
    """No name is looked up: any but localhost may lead elsewhere."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def own_path(scope: Scope) -> str:
    """A request's path below the place where the application is mounted."""
    return scope["path"].removeprefix(scope.get("root_path", ""))
