"""A seeded run of calls and faults, and the checker of its history."""
