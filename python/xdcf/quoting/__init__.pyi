from .api import quotes

__all__ = ["quotes"]
