"""Encrypts what holds a prompt or a result, and binds it to the place where it belongs.

A sealed message is a format byte, a key's id, a random salt, and AES-256-GCM's output. HKDF makes
each message's key and nonce from the salt, so no key has a limit on the number of its messages.
"""

import base64
import hmac
import os
import re
from collections.abc import Sequence

import msgpack

from cache_middleware.core.codec import DecodingError
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.store.keyspace import Namespace

Keys = list[str] | list[bytes] | tuple[str | bytes, ...] | None
Place = str | bytes | int

KEY_BYTES = 32
_FORMAT = b"\xc1"  # neither UTF-8 nor msgpack starts with it
_ID_BYTES, _SALT_BYTES, _NONCE_BYTES = 8, 24, 12
_SALT_AT = len(_FORMAT) + _ID_BYTES
_HEADER_BYTES = _SALT_AT + _SALT_BYTES
_KEY = re.compile(r"[A-Za-z0-9_-]{43}=?")
_AROUND_A_KEY = " \t\r\n\ufeff"
_HOW_TO_MAKE_ONE = "`openssl rand -base64 32 | tr +/ -_` makes one"


class DecryptionError(DecodingError):
    """Unlike a value of an unknown class, this is of no use to any other process either."""


class Cipher:
    """That of a cache without keys: it changes nothing."""

    is_on = False
    key_ids: Sequence[str] = ()  # the first is of the key that encrypts

    def seal(self, data: bytes, namespace: Namespace, purpose: str, *place: Place) -> bytes:
        """`purpose` and `place` must be what a reader knows without trusting the server."""
        return data

    def open(self, data: bytes, namespace: Namespace, purpose: str, *place: Place) -> bytes:
        """Raises DecryptionError unless `seal` made the data, from these same arguments."""
        return data


PLAIN = Cipher()


class _Keyring(Cipher):
    is_on = True

    def __init__(self, keys: Sequence[bytes]) -> None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        def derive(key: bytes, salt: bytes) -> tuple[AESGCM, bytes]:
            both = HKDF(SHA256(), KEY_BYTES + _NONCE_BYTES, salt, b"cache message").derive(key)
            return AESGCM(both[:KEY_BYTES]), both[KEY_BYTES:]

        self._derive, self._invalid_tag = derive, InvalidTag
        self._keys = {_FORMAT + _id_of(key): key for key in keys}
        self.key_ids = [_id_of(key).hex() for key in keys]

    def seal(self, data: bytes, namespace: Namespace, purpose: str, *place: Place) -> bytes:
        (start, key), salt = next(iter(self._keys.items())), os.urandom(_SALT_BYTES)
        aes, nonce = self._derive(key, salt)
        return start + salt + aes.encrypt(nonce, data, _binding(namespace, purpose, place))

    def open(self, data: bytes, namespace: Namespace, purpose: str, *place: Place) -> bytes:
        if (key := self._keys.get(data[:_SALT_AT])) is None:
            raise DecryptionError("it is not encrypted with any of this process's keys")
        aes, nonce = self._derive(key, data[_SALT_AT:_HEADER_BYTES])
        try:
            return aes.decrypt(nonce, data[_HEADER_BYTES:], _binding(namespace, purpose, place))
        except self._invalid_tag:
            raise DecryptionError("it has been changed or moved since it was encrypted") from None


def cipher_for(name: str, keys: object) -> Cipher:
    """Checks the setting of this `name`. No message shows any part of a key."""
    if keys is None:
        return PLAIN
    if not isinstance(keys, list | tuple) or not keys:
        raise ConfigurationError(f"{name} must be a list of one key or more, or None")
    decoded = [_decode(f"{name}[{index}]", key) for index, key in enumerate(keys)]
    try:
        return _Keyring(decoded)
    except ImportError as error:
        raise ConfigurationError(f"{name} needs the extra `encryption`: {error}") from error


def _decode(name: str, key: object) -> bytes:
    """Spaces around a key, as a secret's file has, and missing padding do no harm."""
    text = key.decode(errors="replace") if isinstance(key, bytes) else key
    if isinstance(text, str) and _KEY.fullmatch(text := text.strip(_AROUND_A_KEY)):
        return base64.urlsafe_b64decode(text.removesuffix("=") + "=")
    raise ConfigurationError(
        f"{name} must be {KEY_BYTES} random bytes in URL-safe base64: {_HOW_TO_MAKE_ONE}"
    )


def _id_of(key: bytes) -> bytes:
    return hmac.digest(key, b"key id", "sha256")[:_ID_BYTES]


def _binding(namespace: Namespace, purpose: str, place: Sequence[Place]) -> bytes:
    packed: bytes = msgpack.packb([namespace.prefix, purpose, *place])
    return packed
