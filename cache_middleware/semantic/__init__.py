"""The semantic layer: the same request in other words gets the stored result."""
