"""The text by which an entry is found by meaning, on its way to the server and back."""

from typing import NamedTuple

import msgpack

from cache_middleware.core.codec import DecodingError
from cache_middleware.store.keyspace import Key, Namespace
from cache_middleware.store.store import Meaning, Store


class StoredText(NamedTuple):
    text: bytes
    # The call and variant of its entry. An encrypted text names them, so that it cannot be made
    # to lead to another entry's value.
    entry: tuple[str, str] | None = None


def dump_meaning(store: Store, key: Key, meaning: Meaning) -> bytes:
    """The sketch, the vector and the text."""
    text = meaning.text
    if store.cipher.is_on:
        place = meaning.scope, meaning.partition, meaning.vector
        packed = msgpack.packb([key.call, key.variant, text])
        text = store.cipher.seal(packed, key.namespace, "text", *place)
    return meaning.sketch + meaning.vector + text


def load_text(
    store: Store, namespace: Namespace, scope: str, partition: bytes, vector: bytes, data: bytes
) -> StoredText | None:
    """None where it cannot be read."""
    try:
        if not store.cipher.is_on:
            data.decode(errors="surrogatepass")  # an encrypted text is no UTF-8
            return StoredText(data)
        packed = store.cipher.open(data, namespace, "text", scope, partition, vector)
    except (DecodingError, UnicodeDecodeError):
        return None
    call, variant, text = msgpack.unpackb(packed)
    return StoredText(text, (call, variant))
