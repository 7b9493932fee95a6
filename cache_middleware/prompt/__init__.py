"""Provider prompt caching: cache points, usage and fleet-wide warm-up. It imports no SDK."""

from cache_middleware.prompt.cache import PromptCache
from cache_middleware.prompt.models import Model
from cache_middleware.prompt.prices import Price
from cache_middleware.prompt.usage import Usage

__all__ = ["Model", "Price", "PromptCache", "Usage"]
