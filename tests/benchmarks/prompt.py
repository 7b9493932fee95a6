"""Time `PromptCache.apply`, and count a cold herd's writes: `python -m tests.benchmarks.prompt`."""

import json
import statistics
import time
import timeit
import tracemalloc
from functools import partial

from anthropic.types import TextBlock, ToolUseBlock
from celery import Celery
from rich import print
from rich.table import Table

from cache_middleware import PromptCache, TaskCache, tenant
from tests.prompt import shapes
from tests.prompt.fleet import FLEET, TASKS, fan_out
from tests.prompt.sdks import anthropic_client
from tests.prompt.shapes import assistant, text, user
from tests.support.deployment import Deployment
from worker.local import RedisServer
from worker.provider import StandInProvider

WORDS = "A sentence of an ordinary conversation. " * 10
PICTURE = bytes(20 * 1024 * 1024)
PROVIDER_LATENCY = 1.0


def anthropic_turns(as_objects=False):
    say, call = text(WORDS), {"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [text(WORDS)]}
    reply = (TextBlock(**say), ToolUseBlock(**call)) if as_objects else (say, call)
    return [assistant(*reply), user(result, text(WORDS))]


def converse_turns():
    call = {"toolUse": {"toolUseId": "1", "name": "f", "input": {"a": 1}}}
    result = {"toolResult": {"toolUseId": "1", "content": [{"text": WORDS}]}}
    return [assistant({"text": WORDS}, call), user(result, {"text": WORDS})]


def chat_turns():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": WORDS, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [text(WORDS)]},
    ]


CASES = {
    "Anthropic": ("anthropic", shapes.anthropic_request, anthropic_turns),
    "Anthropic, SDK objects": (
        "anthropic",
        shapes.anthropic_request,
        partial(anthropic_turns, True),
    ),
    "Converse": ("bedrock", shapes.converse_request, converse_turns),
    "OpenAI Chat": ("openai", shapes.chat_request, chat_turns),
    "LiteLLM": ("litellm", shapes.litellm_request, chat_turns),
}


def milliseconds(function, number):
    """CPU time, since `apply` does no I/O."""
    times = timeit.repeat(function, timer=time.thread_time, number=number, repeat=15)
    return statistics.median(times) / number * 1000


def time_apply():
    sizes = (2, 200, 20_000)
    table = Table("apply, CPU ms", *(f"{size} messages" for size in sizes), "json.dumps of 200")
    for name, (provider, build, turns) in CASES.items():
        requests = {size: build() for size in sizes}
        for size, request in requests.items():
            request["messages"] += [message for _ in range(size // 2) for message in turns()]
        apply = partial(
            PromptCache(ttl="30m" if provider == "openai" else "1h").apply,
            provider=provider,
            session_id="s",
        )
        times = [milliseconds(partial(apply, requests[n]), max(1, 2000 // n)) for n in sizes]
        times.append(milliseconds(partial(json.dumps, requests[200], default=vars), 10))
        table.add_row(name, *(f"{each:.3f}" for each in times))
    print(table)


def measure_memory():
    picture = {"image": {"format": "png", "source": {"bytes": PICTURE}}}
    request, cache = shapes.converse_request(messages=[user(picture)]), PromptCache()
    tracemalloc.start()
    cache.apply(request, provider="bedrock")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"apply allocates {peak:,} bytes for a request with a {len(PICTURE):,}-byte image")


def time_wrap():
    """Whole calls in a task, each with a new last message, to a stand-in with no latency."""
    table = Table("One call, ms", "bare client", "wrapped", "ratio")
    with RedisServer() as server, StandInProvider() as provider, tenant("acme"):
        app = Celery("bench", broker=server.url)
        TaskCache(app)
        bare = anthropic_client(provider.url)
        clients = (bare, PromptCache().wrap(bare))

        @app.task(shared=False)
        def timed_call(client, request):
            started = time.perf_counter()
            client.messages.create(**request)
            return (time.perf_counter() - started) * 1000

        for size in (2, 200, 2000):
            history = [message for _ in range(size // 2) for message in anthropic_turns()]
            times = ([], [])
            for number in range(60):
                messages = [*history, user(text(f"{number}?"))]
                request = shapes.anthropic_request(shapes.LONG_TEXT, messages=messages)
                times[number % 2].append(timed_call(clients[number % 2], request))
                provider.calls.clear()
            without, with_it = map(statistics.median, times)
            row = (f"{figure:.2f}" for figure in (without, with_it, with_it / without))
            table.add_row(f"{size} messages", *row)
    print(table)


def count_writes():
    table = Table(f"{TASKS} tasks, cold prefix", "prefix writes", "tokens written", "seconds")
    with Deployment(**FLEET) as deployment, deployment.activate():
        for label, warm_up in (("first use", 0), ("warm_up=0", 0), ("warm_up=5", 5)):
            with StandInProvider(latency=PROVIDER_LATENCY) as provider:
                results = fan_out(deployment, provider, warm_up, gate=label)
                started = time.perf_counter()
                for result in results:
                    result.get(60)
                seconds = time.perf_counter() - started
            bills = [call.bill for call in provider.calls]
            writes, written = sum(b.read == 0 for b in bills), sum(b.written for b in bills)
            if label != "first use":  # that round pays for the workers' imports
                table.add_row(label, str(writes), f"{written:,}", f"{seconds:.2f}")
    print(table)


if __name__ == "__main__":
    time_apply()
    measure_memory()
    time_wrap()
    count_writes()
