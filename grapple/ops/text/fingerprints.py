"""The 64-bit hash functions whose values TensorFlow promises never to change."""

from struct import iter_unpack, unpack_from

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def _right(x: int, by: int) -> int:
    """Rotates. Callers let sums and products grow, and only what looks at high bits cuts them."""
    x &= _MASK
    return (x >> by | x << 64 - by) & _MASK


def _fold(x: int) -> int:
    x &= _MASK
    return x ^ x >> 47


def _merge(u: int, v: int, factor: int) -> int:
    return _fold((v ^ _fold((u ^ v) * factor)) * factor) * factor & _MASK


def _words(data: bytes, start: int, count: int) -> tuple[int, ...]:
    return unpack_from(f"<{count}Q", data, start)


def fingerprint(data: bytes) -> int:
    """FarmHash's Fingerprint64."""
    size = len(data)
    factor = _K2 + 2 * size
    if size == 0:
        return _K2
    if size < 4:
        low, high = data[0] + (data[size // 2] << 8), size + (data[-1] << 2)
        return _fold(low * _K2 ^ high * _K0) * _K2 & _MASK
    if size < 8:
        head, tail = int.from_bytes(data[:4], "little"), int.from_bytes(data[-4:], "little")
        return _merge(size + (head << 3), tail, factor)
    if size <= 16:
        head, tail = _words(data, 0, 1)[0] + _K2, _words(data, -8, 1)[0]
        return _merge(_right(tail, 37) * factor + head, (_right(head, 25) + tail) * factor, factor)
    if size > 64:
        return _long_fingerprint(data)

    def stirred(a: int, b: int, c: int, d: int, extra: int) -> tuple[int, int]:
        y = _right(a + b, 43) + _right(c, 30) + d
        return y, _merge(y, a + _right(b + extra, 18) + c, factor)

    (a, b), (d, c) = _words(data, 0, 2), _words(data, -16, 2)
    a *= _K1 if size <= 32 else _K2
    y, z = stirred(a, b, c * factor, d * _K2, _K2)
    if size <= 32:
        return z
    (e, f), (g, h) = _words(data, 16, 2), _words(data, -32, 2)
    return stirred(e * factor, f, (y + g) * factor, (z + h) * factor, a)[1]


def _long_fingerprint(data: bytes) -> int:
    """Takes 64 bytes at a time. The last block ends with the data, and so may overlap."""

    def half(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
        a += words[0]
        total = a + words[1] + words[2]
        mixed = _right(b + a + words[3], 21) + _right(total, 44) + a
        return (total + words[3]) & _MASK, mixed & _MASK

    y = 81 * _K1 + 113
    x, z = 81 * _K2 + _words(data, 0, 1)[0], _fold(y * _K2 + 113) * _K2
    v0 = v1 = w0 = w1 = 0
    factor, weight = _K1, 1
    for start in (*range(0, len(data) - 64, 64), -64):
        block = _words(data, start, 8)
        if start < 0:
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            w0 += (len(data) - 1) % 64
            v0 += w0
            w0 += v0
        x = _right(x + y + v0 + block[1], 37) * factor ^ w1 * weight
        y = _right(y + v1 + block[6], 42) * factor + v0 * weight + block[5]
        z = _right(z + w0, 33) * factor
        v0, v1 = half(block[:4], v1 * factor, x + w0)
        w0, w1 = half(block[4:], z + w1, y + block[2])
        x, z = z, x
    return _merge(_merge(v0, w0, factor) + _fold(y) * _K0 + z, _merge(v1, w1, factor) + x, factor)


def concatenated(first: int, second: int) -> int:
    """The fingerprint of two fingerprints, in their order."""
    factor = 0xC6A4A7935BD1E995
    mixed = (first ^ factor ^ _fold(second * factor) * factor) * factor
    return _fold(_fold(mixed) * factor)


def sip_hash(data: bytes, key: tuple[int, ...]) -> int:
    """SipHash-2-4, under a key of two words."""
    salt = _words(b"somepseudorandomlygeneratedbytes"[::-1], 0, 4)[::-1]
    a, b, c, d = [(word ^ key[i % 2]) & _MASK for i, word in enumerate(salt)]

    def rounds(count: int) -> None:
        nonlocal a, b, c, d
        for _ in range(count):
            a, c = (a + b) & _MASK, (c + d) & _MASK
            b, d = _right(b, 51) ^ a, _right(d, 48) ^ c
            a, c = (_right(a, 32) + d) & _MASK, (c + b) & _MASK
            b, d = _right(b, 47) ^ c, _right(d, 43) ^ a
            c = _right(c, 32)

    for (word,) in iter_unpack("<Q", data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])):
        d ^= word
        rounds(2)
        a ^= word
    c ^= 0xFF
    rounds(4)
    return a ^ b ^ c ^ d
