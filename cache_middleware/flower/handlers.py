"""The routes. Each follows Flower's rules for authentication and for read-only mode."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode, urlsplit

from tornado.web import HTTPError, authenticated

from cache_middleware.admin import formats
from cache_middleware.core.errors import CacheError, CacheUnavailableError, RequestError
from cache_middleware.flower import api, internals
from cache_middleware.flower.chart import chart
from cache_middleware.flower.dashboard import dashboard_of
from cache_middleware.flower.overview import Query, overview

logger = logging.getLogger("cache_middleware.flower")

_SESSION_ENDED = "Your session has ended, and nothing was done. Reload the page to log in again."


class _Route(internals.BaseHandler):  # type: ignore[misc]
    def set_default_headers(self) -> None:
        """Without the headers by which an open Flower lets any web page use its API."""
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("X-Frame-Options", "SAMEORIGIN")
        self.set_header("Cache-Control", "no-store")

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """Without the query, which may hold words of a prompt."""
        level = logging.WARNING if isinstance(error, HTTPError) else logging.ERROR
        details = None if isinstance(error, HTTPError) else error
        logger.log(
            level, "%s %s: %s", self.request.method, self.request.path, error, exc_info=details
        )

    @property
    def is_api_open(self) -> bool:
        options = self.application.options
        return bool(options.basic_auth or options.auth or self.unauthenticated_api)

    def query(self) -> Query:
        names = {field.name for field in fields(Query)} & self.request.query_arguments.keys()
        return Query(**{name: self.get_query_argument(name, strip=False) for name in names})

    async def overview(self, query: Query) -> dict[str, Any]:
        dashboard = dashboard_of(self.application)
        fleet = await dashboard.snapshot() if query.is_for_fleet else None
        return await dashboard.run(overview, fleet, query, self.is_api_open)


class Page(_Route):
    @authenticated
    async def get(self) -> None:
        query, view, problem = Query(), None, None
        try:
            query = self.query()
            view = await self.overview(query)
        except CacheError as error:
            status, problem = _explained(error)
            if status == HTTPStatus.BAD_REQUEST:
                query = Query()  # for the link to try again
            self.set_status(status)
        self.render(
            "cache.html",
            view=view,
            problem=problem,
            query=query,
            chart=view and chart(view["minutes"]),
            can_act=self.is_api_open and not self.application.options.read_only,
            is_read_only=self.application.options.read_only,
            refreshes=self.application.options.auto_refresh,
            link=self._linker(query),
            show=formats,
        )

    def _linker(self, query: Query) -> Callable[..., str]:
        def link(**changes: object) -> str:
            """This page with some of its query changed."""
            defaults, wanted = vars(Query()), vars(query) | changes
            arguments = {name: value for name, value in wanted.items() if value != defaults[name]}
            return f"{self.reverse_url('cache')}?{urlencode(arguments)}"

        return link


class Overview(_Route, internals.BaseApiHandler):  # type: ignore[misc]
    @authenticated
    async def get(self) -> None:
        with _as_http_error():
            self.write(await self.overview(self.query()))


class Action(_Route, internals.BaseApiHandler):  # type: ignore[misc]
    def check_xsrf_cookie(self) -> None:
        """Flower checks where a request comes from only if it has authentication."""
        headers = self.request.headers
        site, origin = headers.get("Sec-Fetch-Site"), headers.get("Origin")
        is_own_origin = origin is None or urlsplit(origin).netloc == self.request.host
        if not (site == "same-origin" if site else is_own_origin):
            raise HTTPError(HTTPStatus.FORBIDDEN, "Cross-site request forbidden")
        if not self.current_user:
            raise HTTPError(HTTPStatus.FORBIDDEN, _SESSION_ENDED)
        super().check_xsrf_cookie()

    @authenticated
    async def post(self, action: str) -> None:
        is_change = action != "explain"  # which is posted to keep its arguments out of the URL
        if is_change and self.application.options.read_only:
            raise HTTPError(HTTPStatus.FORBIDDEN, "Read only mode is enabled")
        # No form can send this type, and no other site's script may without asking first.
        if self.request.headers.get("Content-Type", "").partition(";")[0] != "application/json":
            raise HTTPError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send application/json")
        dashboard = dashboard_of(self.application)
        with _as_http_error():
            reply = await dashboard.run(api.act, action, self.request.body)
        if action in ("purge", "quota"):
            dashboard.forget()
        if is_change:
            logger.info("Cache action '%s': %s", action, reply["message"])
        self.write(reply)


class Metrics(internals.Metrics):  # type: ignore[misc]
    async def get(self) -> None:
        ours = await dashboard_of(self.application).metrics()
        await super().get()
        self.write(ours)


@contextmanager
def _as_http_error() -> Iterator[None]:
    try:
        yield
    except CacheError as error:
        status, message = _explained(error)
        raise HTTPError(status, "%s", message) from None


def _explained(error: CacheError) -> tuple[HTTPStatus, str]:
    if isinstance(error, CacheUnavailableError):
        return HTTPStatus.SERVICE_UNAVAILABLE, formats.sentence(error.advice)
    is_wrong = isinstance(error, RequestError)
    status = HTTPStatus.BAD_REQUEST if is_wrong else HTTPStatus.SERVICE_UNAVAILABLE
    return status, formats.sentence(str(error))
