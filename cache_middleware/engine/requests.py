"""Single-flight without Celery."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from cache_middleware.core import checks, context
from cache_middleware.core.codec import EncodingError
from cache_middleware.engine.sharing import note_uncached, share
from cache_middleware.keys.digests import digest
from cache_middleware.store.address import Address
from cache_middleware.store.caller import Caller
from cache_middleware.store.keyspace import STANDALONE_PREFIX, Key
from cache_middleware.store.lease import Product
from cache_middleware.store.lookup import Refusal
from cache_middleware.store.store import Limits, Store

T = TypeVar("T")

_NAME = "SingleFlightRequestCache"


class SingleFlightRequestCache:
    """Concurrent calls with one key share one run, across threads, processes and machines."""

    def __init__(
        self,
        url: str,
        *,
        lease: float | timedelta = 10,
        max_wait: float | timedelta = 300,
        prefix: str = STANDALONE_PREFIX,
    ) -> None:
        self._store = Store(Address(url), prefix, Limits())
        self._new_caller = partial(
            Caller, checks.seconds("lease", lease, least=0.1), checks.seconds("max_wait", max_wait)
        )

    def execute(self, key: Any, function: Callable[[], T], tenant: str | None = None) -> T:
        """Return what `function` returns, here or in a call with an equal key that is under way.

        `tenant` defaults to that of the enclosing `with tenant(...)`.
        """
        tenant = context.tenant_or_current(tenant)
        namespace, caller = self._store.keyspace.of(tenant), self._new_caller()
        try:
            call = digest(tenant, _NAME, key)
        except EncodingError as error:
            refusal = Refusal("bad_argument", str(error))
        else:
            refusal = Refusal("no_tenant")
            if tenant is not None:
                flight_key = Key(namespace, _NAME, call)
                value: T = share(
                    self._store, flight_key, caller, function, lambda _: Product(function())
                )
                return value
        note_uncached(self._store, namespace, _NAME, caller, refusal)
        return function()
