"""Flights through canvases, crashes and faults of the cache server."""
