"""`cache.wrap`: the engine in front of the calls of an openai or anthropic client."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from cache_middleware.core import context
from cache_middleware.core.errors import CacheError, ConfigurationError
from cache_middleware.core.lazy import cached_property
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.core.policy import Exact, SingleFlight
from cache_middleware.engine.batches import pipeline_for
from cache_middleware.engine.callers import Call, Caller
from cache_middleware.engine.drivers import ASYNCIO, BLOCKING, Driver
from cache_middleware.engine.invalidating import invalidate
from cache_middleware.engine.pipeline import PipelineHost, would_block_loop
from cache_middleware.engine.plan import Plan
from cache_middleware.engine.relay import Relay
from cache_middleware.engine.results import Result
from cache_middleware.keys.digests import short_digest
from cache_middleware.keys.versions import code_version
from cache_middleware.prompt import embeddings
from cache_middleware.prompt.apis import BY_PATH, EMBEDDINGS, Api, Reply, say_the_same
from cache_middleware.prompt.events import Recording
from cache_middleware.prompt.exchange import Exchange
from cache_middleware.prompt.http_calls import HttpCall, reply_of
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store.runs import running

_UNUSABLE = Uncached("bad_reply")


def _request(endpoint: Any, model: Any, messages: Any, /, **fields: Any) -> None:
    """The arguments that a policy's options see. `messages` is also the `input` of Responses."""


class ClientCache:
    """One pipeline for each endpoint. Their values are replies as the provider sent them."""

    def __init__(
        self, policy: SingleFlight, host: PipelineHost, new_caller: Callable[[], Caller]
    ) -> None:
        if policy.each:
            raise ConfigurationError("wrap() takes no `each`: it caches embeddings by item anyway")
        self._new_caller, self._host, self._is_pinned = new_caller, host, policy.version is not None
        self._versions: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._pipelines = {api: pipeline_for(_Plan(api, policy), host) for api in BY_PATH.values()}

    def call(self, http: HttpCall) -> Any:
        if not http.is_stream:
            fetch = (_EmbeddingFetch if http.api is EMBEDDINGS else _Fetch)(http)
            return fetch.answer(BLOCKING.complete(self._call(http, fetch.run)(BLOCKING)))
        stream = _StreamFetch(http, Relay(is_async=False), self._dropper(http))
        caller = _CallerOnLoop() if would_block_loop(BLOCKING) else None
        with stream.starting(partial(self._call(http, stream.run, caller), BLOCKING)):
            return stream.answer(stream.relay.first())

    async def call_async(self, http: HttpCall) -> Any:
        if not http.is_stream:
            fetch = (_EmbeddingFetch if http.api is EMBEDDINGS else _Fetch)(http)
            return await fetch.answer(await self._call(http, fetch.run_async)(ASYNCIO))
        stream = _StreamFetch(http, Relay(is_async=True), self._dropper(http))
        with stream.starting(partial(self._call(http, stream.run_async), ASYNCIO)):
            return await stream.answer(await stream.relay.items.get())

    def _call(
        self, http: HttpCall, run: Callable[[Any], Any], caller: Caller | None = None
    ) -> Callable[..., Any]:
        pipeline = self._pipelines[http.api]
        if pipeline.plan.policy.stale_while_refresh:  # its owner may change it before the renewal
            http.request = copy.deepcopy(http.request)
        args, kwargs = http.key_arguments(self._version_of)
        mode = context.current.get().mode
        call = Call(
            args, kwargs, caller or self._new_caller(), lambda *args, **_: run(args[2]), mode
        )

        async def answer(driver: Driver) -> Result:
            result = await pipeline.call(call, driver)
            if result.error and http.might_avoid(result.error):
                return await pipeline.call(call._replace(mode="bypass"), driver)
            return result

        return answer

    def _version_of(self, http_client: Any, code: list[Any]) -> str:
        if self._is_pinned:
            return " ".join(getattr(each, "__qualname__", "") for each in code)
        if http_client not in self._versions:
            self._versions[http_client] = code_version(code, self._host.settings.ignore_env).digest
        return self._versions[http_client]

    def _dropper(self, http: HttpCall) -> Callable[[], None]:
        def drop() -> None:
            with suppress(CacheError):  # the reader's own error is on its way up
                invalidate(self._pipelines[http.api], [http.key_arguments(self._version_of)])

        return partial(copy_context().run, drop)


class _CallerOnLoop(Caller):
    holds_up_loop = True


class _Plan(Plan):
    """A reply depends on its request alone, so only the policy's own code is in the version."""

    def __init__(self, api: Api, policy: SingleFlight) -> None:
        self._given = policy
        super().__init__(api.name, _on_replies(api, policy), _request)

    @cached_property
    def version(self) -> str:
        policy = self._given
        functions = [*filter(callable, (policy.key, policy.vary, policy.cache_if, policy.ttl))]
        is_needed = functions and policy.version is None
        code = code_version(functions).digest if is_needed else policy.version
        # Clients with other policies share an endpoint's name, but must not share these entries.
        naming = sorted(policy.ignore), policy.sort_keys, policy.key is None
        return short_digest(code, naming, super().version)


def _on_replies(api: Api, policy: SingleFlight) -> SingleFlight:
    """A copy whose functions of the result get the SDK's objects."""
    adapted = object.__new__(Exact if api is EMBEDDINGS else type(policy))  # never by meaning
    vars(adapted).update(vars(policy), ttl=policy.ttl, version=1)
    adapted.each = "messages" if api is EMBEDDINGS else None
    for option in ("cache_if", "ttl", "same_answer"):
        if callable(function := getattr(policy, option, None)):
            setattr(adapted, option, partial(_with_parsed, api, function))
    if isinstance(adapted, Semantic) and adapted.max_error:  # each reply has an id of its own
        adapted.same_answer = adapted.same_answer or say_the_same
    return adapted


def _with_parsed(api: Api, function: Callable[..., Any], *replies: Reply) -> Any:
    return function(*map(api.parse, replies))


class _Fetch:
    def __init__(self, http: HttpCall) -> None:
        self._http = http
        self._own: tuple[Reply, Any] | None = None  # with the provider's response

    def run(self, messages: Any) -> Any:
        exchange = self._http.exchange(self._request(messages))
        return self._keep(self._http.send(exchange), exchange)

    async def run_async(self, messages: Any) -> Any:
        exchange = self._http.exchange(self._request(messages))
        return self._keep(await self._http.send_async(exchange), exchange)

    def answer(self, result: Result) -> Any:
        """A call that has asked the provider gets its response, with all of its headers."""
        reply = result.unwrap()
        if self._own and self._own[0] is reply:
            return self._http.answer(self._own[1])
        return self._http.replay(reply)

    def _request(self, messages: Any) -> dict[str, Any]:
        """`messages` are as the key has them, without their ids."""
        return self._http.request

    def _keep(self, response: Any, exchange: Exchange) -> Any:
        if not self._http.is_usable(response, exchange):
            _keep_to_itself()
        self._own = reply_of(response, response.content), response
        return self._own[0]


class _EmbeddingFetch(_Fetch):
    """The engine asks for the missing inputs, and gives a reply for each of all."""

    def __init__(self, http: HttpCall) -> None:
        super().__init__(http)
        self._inputs = embeddings.inputs_of(http.request.get("input"))
        self._whole: Any = None  # the provider's response, if it was asked for every input

    def answer(self, result: Result) -> Any:
        replies = result.unwrap()
        if self._whole and result.outcome in (Outcome.MISS, Outcome.UNCACHED):
            return self._http.answer(self._whole)
        return self._http.replay(embeddings.join(replies))

    def _request(self, messages: Any) -> dict[str, Any]:
        request = self._http.request
        return request if messages == self._inputs else request | {"input": messages}

    def _keep(self, response: Any, exchange: Exchange) -> list[Reply] | None:
        """For None, the engine asks again with all the inputs, uncached."""
        reply: Reply = super()._keep(response, exchange)
        inputs = embeddings.inputs_of(exchange.request.get("input"))
        if inputs == self._inputs:
            self._whole = response
        return embeddings.split(reply, inputs)


class _StreamFetch:
    def __init__(self, http: HttpCall, relay: Relay, drop: Callable[[], None]) -> None:
        self._http, self.relay, self._drop = http, relay, drop

    @contextmanager
    def starting(self, call: Callable[[], Any]) -> Iterator[None]:
        """A cached body that leaves the stream unfinished has read what no entry holds."""
        if reader := running.get():
            self.relay.on_end = reader.begin_reading()
        self.relay.start(call)
        try:
            yield
        except BaseException:
            self.relay.close()
            raise

    def answer(self, first: Any) -> Any:
        if isinstance(first, Result):
            response = self._http.response_for(first.unwrap())
        else:
            response = self.relay.response(self._http.httpx, first)
        _drop_if_unreadable(response, self._drop)
        return self._http.answer(response)

    def run(self, messages: Any) -> Reply:
        exchange = self._http.exchange(self._http.request)
        response = self._http.send(exchange)
        with closing(response), self._recording(response, exchange) as (recording, put):
            for data in response.iter_bytes():
                put(recording.feed(data))
        return self._reply(response, recording)

    async def run_async(self, messages: Any) -> Reply:
        exchange = self._http.exchange(self._http.request)
        async with aclosing(await self._http.send_async(exchange)) as response:
            with self._recording(response, exchange) as (recording, put):
                async for data in response.aiter_bytes():
                    put(recording.feed(data))
        return self._reply(response, recording)

    @contextmanager
    def _recording(
        self, response: Any, exchange: Exchange
    ) -> Iterator[tuple[Recording, Callable[[bytes], None]]]:
        relay = self.relay if self.relay.is_own_run() else Relay(is_async=False)
        recording = Recording(self._http.request.get("n") or 1, exchange.observe)
        relay.put(response)
        try:
            yield recording, relay.put
        except BaseException as error:
            relay.error = error
            _keep_to_itself()
            raise
        finally:
            relay.tail = recording.held_back

    def _reply(self, response: Any, recording: Recording) -> Reply:
        if (whole := recording.whole) is None:
            _keep_to_itself()
        return reply_of(response, whole or b"", is_stream=True)


def _drop_if_unreadable(response: Any, drop: Callable[[], None]) -> None:
    """Only a stream's reader knows its schema. If a reply does not fit, the reader closes the
    stream with a ValueError on its way up, and will want to ask again."""
    close, aclose, earlier = response.close, response.aclose, sys.exception()

    def has_failed() -> bool:
        return isinstance(error := sys.exception(), ValueError) and error is not earlier

    def checked_close() -> None:
        close()
        if has_failed():
            drop()

    async def checked_aclose() -> None:
        await aclose()
        if has_failed():
            await ASYNCIO.work(drop)

    response.close, response.aclose = checked_close, checked_aclose


def _keep_to_itself() -> None:
    """Neither store the running call's reply nor share it: its followers ask for themselves."""
    if run := running.get():
        run.refuse_sharing(_UNUSABLE)
