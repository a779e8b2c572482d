"""Top-N lists from events: signals, their blend, and the requests that they answer."""
