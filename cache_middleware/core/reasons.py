"""Why a call ran uncached: the name that statistics use, the cause and the fix."""

from cache_middleware.core.errors import warn_once

REASONS = {
    "no_tenant": "the call has no tenant, or its message names one that cannot be read. Make it "
    "inside `with tenant(name)`, or set task_cache_default_tenant. A thread needs a copy of its "
    "starter's context",
    "stranded": "a `with tenant(...)` or `with user(...)` block is open where the call cannot see "
    "it, as in a sync FastAPI dependency. See docs/frameworks.md",
    "bad_argument": "an argument cannot be part of a key. Pass plain data, name the argument in "
    "`ignore`, or call register_type",
    "bad_signature": "its arguments do not fit its function, as when a decorator or `__call__` "
    "adds or takes one. Declare such an argument last, with a default",
    "bad_result": "its result cannot be stored faithfully. Return plain data, or call "
    "register_type",
    "bad_option": "a function or template of its policy raised. Make it accept every call and "
    "result",
    "decorated": "a hit would skip a decorator, or the `__call__` of the app's task class, which "
    "may be an access check. Put it above the cache or in a `base=`, or say "
    "`skip_decorators=True` if skipping is safe",
    "dependency": "its result was made from a cached call that left no fresh entry to depend on. "
    "Store that call too, with `tags` in place of `vary`",
    "wrote": "it called a write, which a hit would skip. Make the write outside the cached call",
    "invalidated": "its key may have been invalidated since the miss that it answers",
    "cancelled": "it was cancelled and went on, so its result may be partial. Let CancelledError "
    "through",
    "cut_off": "the provider cut its reply off or filtered it. Allow the model more tokens",
    "bad_reply": "the provider's reply broke off, held an error or did not fit its schema. The "
    "next call asks again",
    "no_server": "there is no Redis: give the cache a URL, or set task_cache_url",
    "too_large": "its result is larger than task_cache_max_value_bytes. Return less, or raise that",
    "bad_chunk": "it emitted a chunk that cannot be stored faithfully. Emit plain data, or call "
    "register_type",
    "long_stream": "it emitted a chunk of over 1 MB, or more than task_cache_max_value_bytes in "
    "all. Emit less, or raise that",
    "lost_chunks": "its chunks were evicted or purged while it ran. Raise the tenant's quota",
    "over_quota": "its result alone exceeds the tenant's quota. Raise it with set_quota",
    "server_full": "other data fills 75% of the cache server's maxmemory. Give it more, or give "
    "the cache a server of its own",
    "unavailable": "the cache server is not answering. Check it with `celery cache doctor`; "
    "caching resumes by itself",
    "corrupt": "its entry could not be read, and is replaced. Check what else writes to the "
    "cache's keys",
    "wrong_key": "the cache is encrypted with a key that this process lacks. Give every process "
    "the same task_cache_encryption_keys",
    "embedder": "its text could not be embedded, so only exact repeats hit. Check the embedder "
    "with `celery cache doctor`",
    "matching": "matching by meaning raised an error, so only exact repeats hit. Call the task's "
    "`explain` with the same arguments to see it",
    "unshared": "the run that it waited for ended in something that cannot be shared. Return "
    "plain data, and raise errors that hold plain data",
    "own_key": "it was called by its own run, with equal arguments. Check the recursion",
    "gave_up_waiting": "its leader is waiting to retry, or ran longer than task_cache_max_wait. "
    "Call it with delay(), which can wait without a slot",
    "event_loop": "waiting for an equal call would have blocked an event loop. Await "
    "`task.acall(...)`, or cache an `async def`",
    "crashed": "it has killed its worker five times. Find what crashes the process",
    "disabled": "its caching is switched off. Switch it on with `celery cache enable`",
    "bypass": "it was called inside `with bypass()`",
}
_ASKED_FOR = {"bypass", "disabled", "invalidated"}


def warn_uncached(task: str, reason: str, detail: str = "") -> None:
    if reason not in _ASKED_FOR:
        warn_once(f"{task} ran uncached: {describe(reason, detail)}")


def describe(reason: str, detail: str = "") -> str:
    return f"{REASONS[reason]}.{detail and f' ({detail})'}"
