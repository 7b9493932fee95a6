-- uses: celery/parked_calls
-- Says that a worker stops.  args: worker.  Reply: whether another one is there.

call('ZREM', workers, args.worker)
return has_worker() and 1 or 0
