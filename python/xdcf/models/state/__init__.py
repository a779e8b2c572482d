"""What a fitted model holds, and how it changes: new events, and users to forget."""
