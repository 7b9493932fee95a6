"""A stand-in for the LLM providers, on loopback. It runs no model and reaches no other host.

It speaks Anthropic Messages, OpenAI Chat, Responses and Embeddings, and Bedrock Converse, refuses
what their documentation says they refuse, and bills prefix reads and writes. It shares no code with
`cache_middleware.prompt`, so that it can judge it.
"""

from worker.provider.server import StandInProvider

__all__ = ["StandInProvider"]
