"""`make demo`: the reference deployment on loopback, under a small two-tenant workload."""
