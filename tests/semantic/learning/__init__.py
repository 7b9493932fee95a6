"""Learning through Redis, on cached functions."""
