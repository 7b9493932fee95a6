"""Whether a stored text asks the same as a new one. Every doubt is a refusal."""

from cache_middleware.semantic.matching.matcher import RULES_VERSION, Matcher, Verdict, Verify
from cache_middleware.semantic.matching.normal import normal_form
from cache_middleware.semantic.matching.present import is_about_now

__all__ = ["RULES_VERSION", "Matcher", "Verdict", "Verify", "is_about_now", "normal_form"]
