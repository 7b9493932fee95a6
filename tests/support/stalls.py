import asyncio
import gc


async def longest_stall(main, clock):
    """The value of a coroutine, and the longest turn of the event loop while it ran."""
    # A full collection of all that the process has imported would be the longest, whoever ran.
    gc.collect()
    gc.freeze()
    try:
        task, longest = asyncio.ensure_future(main), 0
        while not task.done():
            before = clock()
            await asyncio.sleep(0.001)
            longest = max(longest, clock() - before)
        return task.result(), longest
    finally:
        gc.unfreeze()
