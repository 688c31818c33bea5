"""Ascon-AEAD128 of NIST SP 800-232, from PyCryptodome, with its tag cut to the first 64 bits."""

from __future__ import annotations

KEY_SIZE = 16
TAG_SIZE = 8


class Ascon:
    def __init__(self, key: bytes, tag_size: int = TAG_SIZE) -> None:
        from Crypto.Cipher.Ascon import AsconCipher, new

        def start(nonce: bytes, associated: bytes) -> AsconCipher:
            return new(key, nonce=nonce, mac_len=tag_size).update(associated)

        self._start = start

    def encrypt(self, nonce: bytes, associated: bytes, plaintext: bytes) -> tuple[bytes, bytes]:
        """The ciphertext and the tag."""
        return self._start(nonce, associated).encrypt_and_digest(plaintext)

    def decrypt(self, nonce: bytes, associated: bytes, ciphertext: bytes, tag: bytes) -> bytes | None:
        """The plaintext, or None if the tag fails. Tags are compared in constant time."""
        cipher = self._start(nonce, associated)
        try:
            return cipher.decrypt_and_verify(ciphertext, tag)
        except ValueError:
            return None
