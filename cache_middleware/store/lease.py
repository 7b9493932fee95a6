"""The leader's side of a flight."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from cache_middleware.core import codec
from cache_middleware.core.codec import EncodingError
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.failures import encode_error
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.store.caller import Caller, Flight, Outcome
from cache_middleware.store.renewal import renewer
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Meaning, Store, Upload, to_ms

_RENEW = Script("store/renew", when_full=True)
_FINISH = Script("store/finish", when_full=True)
# How long an outcome waits for followers that are slow to come for it.
_LINGER_IN_LEASES = 10


class Product(NamedTuple):
    """What a leader got, and what may be done with it."""

    value: Any
    ttl: float = 0  # without one, only its followers get it
    credits: Mapping[str, int] | None = None  # added to the statistics each time it is served
    source: str | None = None  # the serial of the entry that matched by meaning
    is_private: bool = False  # not even its followers may get it
    meaning: Meaning | None = None


class Lease:
    """Renewed from its making until `finish`, `fail` or `abandon`. None of them raises."""

    def __init__(self, store: Store, flight: Flight, token: str, caller: Caller) -> None:
        self.flight, self.seconds = flight, caller.lease
        self._store, self._token, self._caller = store, token, caller
        renewer.hold(self)

    def renew(self, back_off: float | None = None) -> bool:
        args = {"serial": self.flight.serial, "token": self._token, "lease": to_ms(self.seconds)}
        if back_off is not None:
            args["back_off"] = to_ms(back_off)
        return bool(self._store.run(_RENEW, self.flight.key.namespace, args)[0])

    def finish(self, product: Product) -> None:
        if self._backs_off(None):
            return None
        if product.is_private or self._caller.is_own_fate(None):
            return self.abandon()
        args = {"ttl": to_ms(product.ttl), "credits": product.credits, "source": product.source}
        try:
            encoded = codec.encode(product.value)
        except EncodingError as error:
            return self._end(args | {"refusal": "bad_result"}, detail=str(error))
        return self._end(args, encoded, meaning=product.meaning if product.ttl else None)

    def fail(self, error: BaseException) -> None:
        renewer.release(self)  # first, so that the lease lapses whatever interrupts the rest
        if self._backs_off(error):
            return None
        if self._caller.is_own_fate(error):
            return self.abandon()
        if not self._caller.can_retry:
            # Followers that can retry take over, so theirs is the only error that they meet.
            with suppress(EncodingError):
                return self._end({"kind": "direct_error"}, encode_error(error))
            return self.abandon()
        try:
            encoded = encode_error(error)
        except EncodingError:
            return self._end({"kind": "rerun"})
        return self._end({"kind": "error"}, encoded)

    def abandon(self) -> None:
        """End the flight with no outcome, so that a follower takes over."""
        self._end({"kind": "abandoned"})

    def _backs_off(self, error: BaseException | None) -> bool:
        """The lease outlives a retrying attempt: followers that ran would defeat its back-off."""
        delay = self._caller.retry_delay(error)
        if delay is not None:
            renewer.release(self)
            with suppress(CacheUnavailableError):
                self.renew(back_off=delay)
        return delay is not None

    def _end(
        self,
        args: dict[str, Any],
        value: bytes = b"",
        detail: str = "",
        meaning: Meaning | None = None,
    ) -> None:
        store, key, caller = self._store, self.flight.key, self._caller
        caller.outcome = Outcome.SEMANTIC_HIT if args.get("source") else Outcome.MISS
        args = {"ttl": 0, "refusal": None} | args
        try:
            upload = (
                store.upload(key.namespace, self._token, value, args["ttl"]) if value else Upload()
            )
            args |= {
                **key.args(),
                **store.quota_args,
                **(meaning.args() if meaning else {}),
                "serial": self.flight.serial,
                "token": self._token,
                "linger": to_ms(self.seconds * _LINGER_IN_LEASES),
                "large": upload.large,
                "refusal": args["refusal"] or upload.refusal,
                "place": caller.place,
                "quiet": caller.quiet,
                "refresh": caller.refresh,
            }
            blobs = upload.inline, meaning.blob if meaning else b""
            followers, refusal, is_over = store.run(_FINISH, key.namespace, args, *blobs)
        except CacheUnavailableError as error:
            if not caller.quiet:
                store.counter.count(key.namespace, key.task, "uncached", reason="unavailable")
            followers, refusal, is_over, detail = 0, b"unavailable", False, str(error)
        finally:
            renewer.release(self)
        if followers:
            caller.wake(self.flight)
        if refusal:
            caller.outcome = Outcome.UNCACHED
            warn_uncached(key.task, refusal.decode(), detail)
        if is_over:
            with suppress(CacheUnavailableError):
                store.tidy(key.namespace)
