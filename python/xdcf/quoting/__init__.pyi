from .api import quotes as quotes
