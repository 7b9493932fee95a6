"""From a vector to the nearest stored texts."""
