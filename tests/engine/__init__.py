"""The engine, through cached functions."""
