"""Provider prompt caching: cache points, usage and fleet-wide warm-up. It imports no SDK."""

from cache_middleware.prompt.cache import PromptCache
from cache_middleware.prompt.models import Model

__all__ = ["Model", "PromptCache"]
