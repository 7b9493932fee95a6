"""Reference tool and LLM tasks, written as a user of the cache would write them."""
