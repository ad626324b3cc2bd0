"""Metadata filters for the formats that are a header and a raster: BMP and Netpbm."""

import re
import struct

from PIL import Image

from hub_datasets.hub.image_metadata.errors import UnsupportedLayoutError

_BMP_HEADER_SIZES = (40, 52, 56, 108, 124)
_BMP_RUN_LENGTH_COMPRESSIONS = (1, 2)
_BMP_BIT_FIELDS = 3
_NETPBM_COMMENT = re.compile(rb"#[^\r\n]*")
_NETPBM_FIELD = re.compile(rb"(?:\s|#[^\r\n]*+)*+(\d+)")


def filter_bmp(content: bytes, image: Image.Image) -> bytes:
    """Keep the header, palette, raster and embedded ICC profile. A linked profile is a file path, and is removed."""
    raster_offset, header_size, width, height, _, bit_depth, compression, raster_size, _, _, color_count = (
        struct.unpack_from("<IIiiHHIIiiI", content, 10)
    )
    if header_size not in _BMP_HEADER_SIZES:
        raise UnsupportedLayoutError(f"Expected a BMP header size in {_BMP_HEADER_SIZES}, got {header_size}.")
    table_size = 12 if header_size == 40 and compression == _BMP_BIT_FIELDS else 0
    if bit_depth <= 8:
        table_size += 4 * (color_count or 1 << bit_depth)
    if compression not in _BMP_RUN_LENGTH_COMPRESSIONS:
        raster_size = (width * bit_depth + 31) // 32 * 4 * abs(height)
    header = bytearray(content[14 : 14 + header_size + table_size])
    header[24:32] = bytes(8)  # resolution
    profile = b""
    if header_size == 124:
        profile_offset, profile_size = struct.unpack_from("<II", header, 112)
        if header[56:60] == b"DEBM":
            profile = content[14 + profile_offset : 14 + profile_offset + profile_size]
        elif header[56:60] == b"KNIL":
            header[56:60] = b"BGRs"
        struct.pack_into("<III", header, 112, len(header) + raster_size if profile else 0, len(profile), 0)
    body = bytes(header) + content[raster_offset : raster_offset + raster_size] + profile
    return struct.pack("<2sIII", b"BM", 14 + len(body), 0, 14 + len(header)) + body


def filter_netpbm(content: bytes, image: Image.Image) -> bytes:
    """Keep the header fields and the first raster, without comments."""
    magic = content[:2]
    channel_count = {b"P1": 1, b"P2": 1, b"P3": 3, b"P4": 1, b"P5": 1, b"P6": 3}[magic]
    fields = []
    offset = 2
    for _ in range(2 if magic in (b"P1", b"P4") else 3):
        if not (match := _NETPBM_FIELD.match(content, offset)):
            raise UnsupportedLayoutError(f"Expected a Netpbm header field at byte {offset}.")
        fields.append(int(match[1]))
        offset = match.end()
    raster = content[offset + 1 :]
    sample_count = image.width * image.height * channel_count
    if magic == b"P4":
        raster = raster[: (image.width + 7) // 8 * image.height]
    elif magic in (b"P5", b"P6"):
        raster = raster[: sample_count * (1 if fields[2] < 256 else 2)]
    else:
        samples = re.findall(rb"[01]" if magic == b"P1" else rb"\d+", _NETPBM_COMMENT.sub(b"", raster))
        raster = b"\n".join([*samples[:sample_count], b""])
    return b"\n".join([magic, *(b"%d" % field for field in fields), raster])
