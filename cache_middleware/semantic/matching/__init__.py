"""Whether a stored text asks the same as a new one. Every doubt is a refusal."""

from cache_middleware.semantic.matching.matcher import RULES_VERSION, Matcher, Verdict, Verify

__all__ = ["RULES_VERSION", "Matcher", "Verdict", "Verify"]
