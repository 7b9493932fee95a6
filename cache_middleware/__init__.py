"""Single-flight, exact and semantic caching for Celery tasks, isolated by tenant."""

from cache_middleware.context import bypass, refresh, session, tenant

__all__ = ["bypass", "refresh", "session", "tenant"]
