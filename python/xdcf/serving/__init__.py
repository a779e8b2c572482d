"""The HTTP service, in the extra ``[serve]``. ``docs/serving.md`` describes it."""

from xdcf.errors import MissingExtraError

try:
    from xdcf.serving.app import create_app
except ModuleNotFoundError as error:
    raise MissingExtraError.of("The HTTP service", "serve") from error

__all__ = ["create_app"]
