"""TFRecord framing: a length, its checksum, the payload and its checksum."""

import struct

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")


def frame(payload: bytes) -> bytes:
    """Returns a payload as one record."""
    length = _LENGTH.pack(len(payload))
    return length + _checksum(length) + payload + _checksum(payload)


def _checksum(data: bytes) -> bytes:
    from google_crc32c import value

    crc = value(data)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
