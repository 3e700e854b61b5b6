"""HPACK coders that remember header blocks, which repeat from call to call.

A block in which every byte has its top bit set only refers to entries of the table, and so leaves
the table as it was (RFC 7541, section 6.1). Any other block may change what the references mean.
"""

from collections.abc import Iterable
from typing import Any

import hpack
from hpack.hpack import encode_integer

# A request's first headers are the same for each call of a method; the rest are metadata.
FIXED_HEADER_COUNT = 6

_MOST_BLOCKS = 64
_NEVER_INDEXED = b"\x10"


def _remember(cache: dict[Any, Any], block: bytes, key: object, value: object) -> None:
    if min(block, default=0) < 0x80:
        cache.clear()
    elif len(cache) < _MOST_BLOCKS:
        cache[key] = value


class Encoder(hpack.Encoder):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[object, bytes] = {}

    def encode(self, headers: Any, huffman: bool = True) -> bytes:
        # With no headers, this gives just the notice that the table was resized, if it was.
        if resized := super().encode(()):
            self._blocks.clear()
        fixed = tuple(headers[:FIXED_HEADER_COUNT])
        if (block := self._blocks.get(fixed)) is None:
            block = super().encode(fixed)
            _remember(self._blocks, block, fixed, block)
        # Metadata may be secret, so it stays out of the table and out of hpack's debug log.
        for header in headers[FIXED_HEADER_COUNT:]:
            block += _NEVER_INDEXED + b"".join(encode_integer(len(s), 7) + s for s in header)
        return resized + block


class Decoder(hpack.Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[bytes, Iterable[hpack.HeaderTuple]] = {}

    def decode(self, data: bytes, raw: bool = False) -> Iterable[hpack.HeaderTuple]:
        if (headers := self._blocks.get(data)) is None:
            headers = super().decode(data, raw)
            _remember(self._blocks, data, data, headers)
        return headers
