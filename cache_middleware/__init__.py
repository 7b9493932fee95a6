"""Single-flight, exact and semantic caching for Celery tasks, isolated by tenant."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cache_middleware.core import context
from cache_middleware.core.codec import register_type
from cache_middleware.core.context import bypass, refresh, session, tenant, user
from cache_middleware.core.errors import (
    CacheError,
    CacheUnavailableError,
    ConfigurationError,
    NoTenantError,
    StreamError,
    WorkerKillerError,
)
from cache_middleware.core.outcomes import Outcome
from cache_middleware.core.policy import Exact, SingleFlight
from cache_middleware.engine.cache import Cache
from cache_middleware.engine.emitting import emit
from cache_middleware.engine.standalone import SingleFlightRequestCache, ToolResultCache
from cache_middleware.keys.chats import chat_key
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store.emitter import Restart
from cache_middleware.store.runs import depends_on

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache
    from cache_middleware.celery.task import CachedTask
    from cache_middleware.celery.typed import cached_task
    from cache_middleware.engine.standalone_semantic import SemanticCache
    from cache_middleware.prompt import Model, Price, PromptCache, Usage
    from cache_middleware.semantic.embedding.embedder import (
        Embedder,
        local_embedder,
        multilingual_embedder,
    )
    from cache_middleware.semantic.embedding.remote import openai_embedder
    from cache_middleware.semantic.judges import answer_judge, request_judge
    from cache_middleware.semantic.verifying.verifier import entailment_verifier

__all__ = [
    "Cache",
    "CacheError",
    "CacheUnavailableError",
    "CachedTask",
    "ConfigurationError",
    "Embedder",
    "Exact",
    "Model",
    "NoTenantError",
    "Outcome",
    "Price",
    "PromptCache",
    "Restart",
    "Semantic",
    "SemanticCache",
    "SingleFlight",
    "SingleFlightRequestCache",
    "StreamError",
    "TaskCache",
    "ToolResultCache",
    "Usage",
    "WorkerKillerError",
    "answer_judge",
    "bypass",
    "cached_task",
    "chat_key",
    "depends_on",
    "emit",
    "entailment_verifier",
    "local_embedder",
    "multilingual_embedder",
    "openai_embedder",
    "refresh",
    "register_type",
    "request_judge",
    "session",
    "tenant",
    "user",
]

# Imported on first use: most processes need neither numpy nor the providers' rules, and some
# have no Celery.
_LAZY = {
    "CachedTask": "celery.task",
    "cached_task": "celery.typed",
    "TaskCache": "celery.cache",
    **dict.fromkeys(["Model", "Price", "PromptCache", "Usage"], "prompt"),
    "Embedder": "semantic.embedding.embedder",
    "SemanticCache": "engine.standalone_semantic",
    "entailment_verifier": "semantic.verifying.verifier",
    "local_embedder": "semantic.embedding.embedder",
    "multilingual_embedder": "semantic.embedding.embedder",
    "openai_embedder": "semantic.embedding.remote",
    **dict.fromkeys(["answer_judge", "request_judge"], "semantic.judges"),
}

if "celery" in sys.modules:  # as in every worker, which must notice a forgotten TaskCache
    import_module(f"{__name__}.celery.startup")


def _carry_context_in_messages() -> bool:
    """A process that only sends tasks by name may have no TaskCache, and still name a tenant."""
    if "celery" in sys.modules:
        import_module(f"{__name__}.celery.startup").connect()
    return "celery" in sys.modules


context.carriers.add(_carry_context_in_messages)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
