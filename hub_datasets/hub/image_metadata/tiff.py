"""The metadata filter for TIFF and BigTIFF."""

import struct
from typing import NamedTuple

from PIL import ExifTags, Image

from hub_datasets.hub.image_metadata.chunks import filter_jpeg_stream
from hub_datasets.hub.image_metadata.errors import UnsupportedLayoutError
from hub_datasets.hub.image_metadata.orientation import get_orientation

_Tag = ExifTags.Base
_RETAINED_TAGS = {
    *(
        _Tag.ImageWidth,
        _Tag.ImageLength,
        _Tag.BitsPerSample,
        _Tag.SamplesPerPixel,
        _Tag.SampleFormat,
        _Tag.ExtraSamples,
    ),
    *(_Tag.Compression, _Tag.Predictor, _Tag.FillOrder, _Tag.T4Options, _Tag.T6Options, _Tag.JPEGTables),
    *(_Tag.PlanarConfiguration, _Tag.RowsPerStrip, _Tag.TileWidth, _Tag.TileLength),
    *(_Tag.PhotometricInterpretation, _Tag.ColorMap, _Tag.InkSet, _Tag.InterColorProfile),
    *(_Tag.WhitePoint, _Tag.PrimaryChromaticities, _Tag.TransferFunction, _Tag.ReferenceBlackWhite),
    *(_Tag.YCbCrCoefficients, _Tag.YCbCrSubSampling, _Tag.YCbCrPositioning),
}
_JPEG_COMPRESSION = 7
# JPEG, and the codecs whose streams hold no metadata: none, CCITT, LZW, Deflate, PackBits, LZMA and Zstandard.
_COMPRESSIONS = (_JPEG_COMPRESSION, 1, 2, 3, 4, 5, 8, 32946, 32773, 34925, 50000)
_TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 16: 8}
_SHORT = 3
_LONG = 4
_UNDEFINED = 7


class _Field(NamedTuple):
    field_type: int
    value: bytes


def filter_tiff(content: bytes, image: Image.Image) -> bytes:
    """Keep the strips or tiles of the first page, the tags that decode them, the orientation and the ICC profile."""
    tags = image.getexif()
    byte_order = "<" if content.startswith(b"II") else ">"
    compression = tags.get(_Tag.Compression, 1)
    if compression not in _COMPRESSIONS:
        raise UnsupportedLayoutError(f"Expected a TIFF compression in {_COMPRESSIONS}, got {compression}.")
    fields = _read_retained_fields(content, byte_order)
    offsets_tag = _Tag.TileOffsets if _Tag.TileOffsets in tags else _Tag.StripOffsets
    sizes_tag = _Tag.TileByteCounts if _Tag.TileOffsets in tags else _Tag.StripByteCounts
    offsets = _to_tuple(tags[offsets_tag])
    sizes = _to_tuple(tags[sizes_tag])
    strips = [content[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
    if compression == _JPEG_COMPRESSION:
        strips = [filter_jpeg_stream(strip) for strip in strips]
        if _Tag.JPEGTables in fields:
            fields[_Tag.JPEGTables] = _Field(_UNDEFINED, filter_jpeg_stream(fields[_Tag.JPEGTables].value))

    body = bytearray(8)
    new_offsets = [_append_aligned(body, strip) for strip in strips]
    fields[offsets_tag] = _Field(_LONG, struct.pack(f"{byte_order}{len(strips)}I", *new_offsets))
    fields[sizes_tag] = _Field(_LONG, struct.pack(f"{byte_order}{len(strips)}I", *map(len, strips)))
    fields[_Tag.Orientation] = _Field(_SHORT, struct.pack(f"{byte_order}H", get_orientation(image)))
    directory = struct.pack(f"{byte_order}H", len(fields))
    for tag, (field_type, value) in sorted(fields.items()):
        inline_value = value if len(value) <= 4 else struct.pack(f"{byte_order}I", _append_aligned(body, value))
        directory += struct.pack(
            f"{byte_order}HHI4s", tag, field_type, len(value) // _TYPE_SIZES[field_type], inline_value
        )
    directory_offset = _append_aligned(body, directory + bytes(4))
    struct.pack_into(f"{byte_order}2sHI", body, 0, content[:2], 42, directory_offset)
    return bytes(body)


def _to_tuple(value: int | tuple[int, ...]) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,)


def _read_retained_fields(content: bytes, byte_order: str) -> dict[int, _Field]:
    is_bigtiff = 43 in content[2:4]
    pointer = struct.Struct(byte_order + ("Q" if is_bigtiff else "I"))
    counter = struct.Struct(byte_order + ("Q" if is_bigtiff else "H"))
    entry = struct.Struct(byte_order + ("HHQ8s" if is_bigtiff else "HHI4s"))
    (directory_offset,) = pointer.unpack_from(content, pointer.size)
    fields = {}
    for index in range(counter.unpack_from(content, directory_offset)[0]):
        tag, field_type, count, value = entry.unpack_from(content, directory_offset + counter.size + index * entry.size)
        if tag in _RETAINED_TAGS:
            size = count * _TYPE_SIZES[field_type]
            if size > pointer.size:
                (offset,) = pointer.unpack(value)
                value = content[offset : offset + size]
            fields[tag] = _Field(field_type, value[:size])
    return fields


def _append_aligned(body: bytearray, value: bytes) -> int:
    """Append `value` at an even offset, and return that offset."""
    body += bytes(len(body) % 2) + value
    return len(body) - len(value)
