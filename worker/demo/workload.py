"""What two tenants' agents ask while they explore this repository."""

from collections.abc import Iterator
from typing import NamedTuple

from worker.local.binaries import PROJECT_ROOT

# Both tenants make the same calls. They share nothing, so each pays for its own first runs.
AGENTS_BY_TENANT = {"acme": 12, "globex": 6}
FILES_PER_AGENT = 10
PATTERNS = [r"^class \w+Error", r"def invalidate\w*", r"(?i)\blease\b", r"task_cache_\w+"]


class Topic(NamedTuple):
    question: str
    rewording: str
    near_miss: str  # looks alike, and needs another answer


TOPICS = [
    Topic(
        "How do I invalidate a cached result?",
        "How can I invalidate a cached result?",
        "Why do I invalidate a cached result?",
    ),
    Topic(
        "What does line 12 of the Makefile do?",
        "Quick question: what does line 12 of the Makefile do?",
        "What does line 21 of the Makefile do?",
    ),
    Topic(
        "How do I enable caching for a task?",
        "Hi, how can I enable caching for a task? Thanks!",
        "How do I disable caching for a task?",
    ),
    Topic(
        "Which tasks are cached by default?",
        "Could you tell me which tasks are cached by default?",
        "Which tasks are not cached by default?",
    ),
]


class Call(NamedTuple):
    tenant: str
    task: str
    argument: str


def rounds() -> dict[str, list[Call]]:
    """Return the calls that are sent at once, by the round's title."""
    sources = sorted(PROJECT_ROOT.glob("cache_middleware/core/*.py"))[:FILES_PER_AGENT]
    paths = [str(source.relative_to(PROJECT_ROOT)) for source in sources]
    questions, rewordings, near_misses = map(list, zip(*TOPICS, strict=True))
    return {
        "Every agent searches the code": [*every_agent("tasks.files.search_code", PATTERNS)],
        "Every agent reads the files": [*every_agent("tasks.files.read_file", paths)],
        "Every agent asks at the same moment": [*every_agent("tasks.llm.ask", questions)],
        "The same questions again": [*one_agent("tasks.llm.ask", questions)],
        "The questions in other words": [*one_agent("tasks.llm.ask", rewordings)],
        "Other questions that look alike": [*one_agent("tasks.llm.ask", near_misses)],
    }


def every_agent(task: str, arguments: list[str]) -> Iterator[Call]:
    for call in one_agent(task, arguments):
        yield from [call] * AGENTS_BY_TENANT[call.tenant]


def one_agent(task: str, arguments: list[str]) -> Iterator[Call]:
    return (Call(tenant, task, argument) for argument in arguments for tenant in AGENTS_BY_TENANT)
