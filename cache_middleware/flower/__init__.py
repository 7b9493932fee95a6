"""The Cache tab, its JSON and its metrics, added to an unchanged Flower."""

from cache_middleware.core import checks

__all__ = ["install"]


def install(*, tenant_metrics: bool = False) -> None:
    """Call this in Flower's config file. `celery cache flower` does it for you.

    `tenant_metrics` adds series with tenant names to /metrics, which has no authentication.
    """
    # Only now: `celery cache --help` imports this package, also where Flower is not installed.
    from tornado.web import url

    from cache_middleware.flower import api, handlers, internals
    from cache_middleware.flower.dashboard import TENANT_METRICS, dashboard_of

    if checks.flag("tenant_metrics", tenant_metrics):
        internals.settings[TENANT_METRICS] = True
    routes = [
        url(r"/cache", handlers.Page, name="cache"),
        url(r"/api/cache", handlers.Overview, name="cache_api"),
        url(f"/api/cache/({'|'.join(api.FIELDS)})", handlers.Action),
        url(r"/metrics", handlers.Metrics),
    ]
    internals.extend(routes, on_start=lambda flower: dashboard_of(flower).start())
