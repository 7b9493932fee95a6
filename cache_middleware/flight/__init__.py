"""Single-flight: one leader runs, under a renewed lease, and its followers share the outcome."""
