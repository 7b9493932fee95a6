"""The cache's own waiting and embedding do not count against the time limit of a running task."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

# The limit stands still inside `with time_limit.get():`. Whoever enforces one sets this.
time_limit: ContextVar[AbstractContextManager[None]] = ContextVar(
    "cache_middleware_time_limit",
    default=nullcontext(),  # noqa: B039
)
