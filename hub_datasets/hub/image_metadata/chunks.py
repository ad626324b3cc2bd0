"""Metadata filters for the formats that are a sequence of typed chunks: JPEG, PNG, WebP and GIF."""

import re
import struct
import zlib
from collections.abc import Iterator

from PIL import Image

from hub_datasets.hub.image_metadata.orientation import encode_orientation

# Excludes stuffed bytes, fill bytes, and the markers without a length (TEM, RSTn and SOI).
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_JPEG_CODING_MARKERS = {*range(0xC0, 0xD0), *range(0xDA, 0xE0)} - {0xC8}  # frame and scan headers, and their tables
_END_OF_IMAGE = 0xD9
_START_OF_SCAN = 0xDA
_JFIF_WITHOUT_THUMBNAIL = b"JFIF\0\1\1\0\0\1\0\1\0\0"

_PNG_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"sBIT", b"gAMA", b"cHRM", b"sRGB", b"cICP"}
_PNG_ORIENTATION_CHUNKS = {b"eXIf", b"tEXt", b"zTXt", b"iTXt"}

_WEBP_PIXEL_CHUNKS = (b"ALPH", b"VP8 ", b"VP8L")
_WEBP_RETAINED_FLAGS = 0b0011_0010  # ICC profile, alpha and animation
_WEBP_EXIF_FLAG = 0b0000_1000

_GIF_EXTENSIONS = (b"\x21\xf9", b"\x21\xff\x0bICCRGBG1012")  # transparency, and the ICC profile
_GIF_IMAGE_DESCRIPTOR = 0x2C


def filter_jpeg(content: bytes, image: Image.Image) -> bytes:
    """Keep the coding segments, the colour segments and the orientation of the first image."""
    exif = encode_orientation(image)
    return filter_jpeg_stream(content, _pack_jpeg_segment(0xE1, b"Exif\0\0" + exif) if exif else b"")


def filter_jpeg_stream(content: bytes, exif_segment: bytes = b"") -> bytes:
    """Filter a JPEG stream up to its end-of-image marker, and insert `exif_segment`."""
    jfif_segment = b""
    segments = []
    match = _JPEG_MARKER.search(content)
    while match and match[0][1] != _END_OF_IMAGE:
        marker = match[0][1]
        start = match.start()
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        payload = content[start + 4 : end]
        match = _JPEG_MARKER.search(content, end)
        if marker == _START_OF_SCAN:
            segments.append(content[start : match.start() if match else None])
        elif marker in _JPEG_CODING_MARKERS or (marker == 0xE2 and payload.startswith(b"ICC_PROFILE\0")):
            segments.append(content[start:end])
        # The presence of the next two segments selects the decoder's colour transform.
        elif marker == 0xE0 and payload.startswith(b"JFIF\0"):
            jfif_segment = _pack_jpeg_segment(marker, _JFIF_WITHOUT_THUMBNAIL)
        elif marker == 0xEE and payload.startswith(b"Adobe"):
            segments.append(_pack_jpeg_segment(marker, payload[:12]))
    return b"".join([b"\xff\xd8", jfif_segment, exif_segment, *segments, b"\xff\xd9"])


def _pack_jpeg_segment(marker: int, payload: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def filter_png(content: bytes, image: Image.Image) -> bytes:
    """Keep the pixel and colour chunks and the orientation."""
    chunks = []
    chunk_types: set[bytes] = set()
    offset = 8
    while b"IEND" not in chunk_types:
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        chunk = content[offset : offset + length + 12]
        if chunk_type in _PNG_CHUNKS:
            chunks.append(chunk)
        elif chunk_type == b"iCCP":  # starts with a free-text name
            chunks.append(_pack_png_chunk(chunk_type, b"ICC Profile\0" + chunk[8:-4].partition(b"\0")[2]))
        chunk_types.add(chunk_type)
        offset += length + 12
    # Pillow decodes the pixels to look for the orientation, so it is read only if a chunk can hold it.
    if chunk_types & _PNG_ORIENTATION_CHUNKS and (exif := encode_orientation(image)):
        chunks.insert(1, _pack_png_chunk(b"eXIf", exif))
    return b"".join([content[:8], *chunks])


def _pack_png_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    return len(payload).to_bytes(4) + chunk_type + payload + zlib.crc32(chunk_type + payload).to_bytes(4)


def filter_webp(content: bytes, image: Image.Image) -> bytes:
    """Keep the pixel chunks of the first frame, the ICC profile and the orientation."""
    chunks: dict[bytes, bytes] = {}
    for chunk_type, payload in _read_riff_chunks(content[12 : 8 + int.from_bytes(content[4:8], "little")]):
        if chunk_type == b"ANMF":
            frame_chunks = [chunk for chunk in _read_riff_chunks(payload[16:]) if chunk[0] in _WEBP_PIXEL_CHUNKS]
            chunks.setdefault(chunk_type, payload[:16] + b"".join(_pack_riff_chunk(*chunk) for chunk in frame_chunks))
        elif chunk_type in (b"VP8X", b"ICCP", b"ANIM", *_WEBP_PIXEL_CHUNKS):
            chunks.setdefault(chunk_type, payload)
    if header := chunks.get(b"VP8X"):
        flags = header[0] & _WEBP_RETAINED_FLAGS
        if exif := encode_orientation(image):
            chunks[b"EXIF"] = exif
            flags |= _WEBP_EXIF_FLAG
        chunks[b"VP8X"] = flags.to_bytes(4, "little") + header[4:10]
    return _pack_riff_chunk(b"RIFF", b"WEBP" + b"".join(_pack_riff_chunk(*chunk) for chunk in chunks.items()))


def _read_riff_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset = 0
    while offset < len(content):
        chunk_type, length = struct.unpack_from("<4sI", content, offset)
        yield chunk_type, content[offset + 8 : offset + 8 + length]
        offset += 8 + length + length % 2


def _pack_riff_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    return struct.pack("<4sI", chunk_type, len(payload)) + payload + bytes(len(payload) % 2)


def filter_gif(content: bytes, image: Image.Image) -> bytes:
    """Keep the header, the first frame with its transparency, and the ICC profile."""
    offset = 13 + _get_gif_palette_size(content[10])
    blocks = [content[:offset]]
    while content[offset] != _GIF_IMAGE_DESCRIPTOR:
        end = _skip_gif_subblocks(content, offset + 2)
        if content.startswith(_GIF_EXTENSIONS, offset):
            blocks.append(content[offset:end])
        offset = end
    end = _skip_gif_subblocks(content, offset + 11 + _get_gif_palette_size(content[offset + 9]))
    return b"".join([*blocks, content[offset:end], b";"])


def _get_gif_palette_size(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0


def _skip_gif_subblocks(content: bytes, offset: int) -> int:
    while content[offset]:
        offset += content[offset] + 1
    return offset + 1
