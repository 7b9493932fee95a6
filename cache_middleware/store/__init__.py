"""Redis: connections, the keyspace, quotas and statistics."""
