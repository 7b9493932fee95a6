"""Exact results, by a key that digests the whole call."""
