"""Cheap RSA keys.

Finding primes is what makes RSA generation slow, so primes are reused in new pairs: 64 of them make 2,016 distinct,
working keys. Keys that share a prime are trivial to break, which is why they must never protect anything real.
"""

import itertools
import threading
from collections.abc import Iterator

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

EXPONENT = 65537

_lock = threading.Lock()
_pairs: dict[int, Iterator[tuple[int, int]]] = {}


def _prime_pairs(key_size: int) -> Iterator[tuple[int, int]]:
    known: list[int] = []
    while True:
        numbers = rsa.generate_private_key(EXPONENT, key_size).private_numbers()
        for prime in (numbers.p, numbers.q):
            yield from zip(known, itertools.repeat(prime))
            known.append(prime)


def new_rsa_key(size: int = 2048) -> rsa.RSAPrivateKey:
    with _lock:
        p, q = next(_pairs.setdefault(size, _prime_pairs(size)))
    d = pow(EXPONENT, -1, (p - 1) * (q - 1))
    public = rsa.RSAPublicNumbers(EXPONENT, p * q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public)
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


def private_pem(key: rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
