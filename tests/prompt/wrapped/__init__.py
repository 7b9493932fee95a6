"""`cache.wrap` in front of the real SDKs."""
