"""Small scripts that show what the server has run."""

import uuid
from hashlib import sha1

from cache_middleware.store.scripts import Script


def script(source):
    """One that no server has seen yet."""
    made = Script.__new__(Script)
    made.source = f"-- {uuid.uuid4()}\nlocal args = cmsgpack.unpack(ARGV[1])\n{source}".encode()
    made.needs_facts = False
    made.sha = sha1(made.source).hexdigest().encode()
    return made


ECHO = script("return args.n")
COUNT = script("return redis.call('INCR', KEYS[1])")
LENGTH = script("return #ARGV[2]")
REFUSE = script("return redis.error_reply('ERR refused')")
