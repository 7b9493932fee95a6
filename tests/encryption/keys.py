"""Keys for tests, and a reader of all that a server holds."""

import base64

OLD, NEW = (base64.urlsafe_b64encode(bytes([byte]) * 32).decode() for byte in (251, 255))

_READ = {
    b"string": lambda client, key: client.get(key),
    b"hash": lambda client, key: client.hgetall(key),
    b"list": lambda client, key: client.lrange(key, 0, -1),
    b"set": lambda client, key: client.smembers(key),
    b"zset": lambda client, key: client.zrange(key, 0, -1),
    b"stream": lambda client, key: client.xrange(key),
    b"none": lambda client, key: None,  # it has just expired
}


def keys_holding(client, text):
    """The keys that have this ASCII text in their name or content, in any case."""
    contents = {key: _READ[client.type(key)](client, key) for key in client.scan_iter()}
    return [key for key, each in contents.items() if text.lower() in repr([key, each]).lower()]
