"""The metadata filter for still AVIF images, which are items in an ISO base media file."""

import io
import struct
from collections.abc import Iterator

from PIL import Image

from hub_datasets.hub.image_metadata.errors import UnsupportedLayoutError

_RETAINED_PROPERTIES = {
    b"av1C",
    b"ispe",
    b"pixi",
    b"colr",
    b"auxC",
    b"irot",
    b"imir",
    b"clap",
    b"a1op",
    b"a1lx",
    b"lsel",
}
_ITEM_TYPES = (b"av01", b"grid")
_ALPHA_URN = b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha"

type _Box = tuple[bytes, bytes]  # type and payload
type _Reference = tuple[bytes, int, list[int]]  # type, source item and target items


class _Reader(io.BytesIO):
    def read_integer(self, byte_count: int) -> int:
        return int.from_bytes(self.read(byte_count))


def filter_avif(content: bytes, image: Image.Image) -> bytes:
    """Keep the primary item with its tiles and alpha plane. Its orientation and ICC profile are item properties."""
    top_level = dict(_read_boxes(content))
    if b"moov" in top_level:
        raise UnsupportedLayoutError("Expected a still AVIF image, got a sequence.")
    meta = dict(_read_boxes(top_level[b"meta"][4:]))
    property_boxes = dict(_read_boxes(meta[b"iprp"]))
    properties = list(_read_boxes(property_boxes[b"ipco"]))
    associations = _read_associations(property_boxes[b"ipma"])
    references = list(_read_references(meta.get(b"iref", bytes(4))))
    primary_id = int.from_bytes(meta[b"pitm"][4:])

    item_ids = {primary_id}
    for reference_type, source, targets in references:
        is_alpha = any(_ALPHA_URN in properties[index - 1][1] for _, index in associations.get(source, ()))
        if reference_type == b"auxl" and is_alpha and primary_id in targets:
            item_ids.add(source)
    tile_ids = {
        tile_id
        for reference_type, source, targets in references
        if reference_type == b"dimg" and source in item_ids
        for tile_id in targets
    }
    item_ids |= tile_ids
    items = {item_id: data for item_id, data in sorted(_read_items(content, meta)) if item_id in item_ids}

    item_types = _read_item_types(meta[b"iinf"])
    if any(item_types[item_id] not in _ITEM_TYPES for item_id in items):
        raise UnsupportedLayoutError(f"Expected AVIF items of the types {_ITEM_TYPES}, got {set(item_types.values())}.")
    entries = [_pack_box(b"infe", struct.pack(">B3xH2x4sx", 2, item_id, item_types[item_id])) for item_id in items]
    retained_references = [
        _pack_box(reference_type, struct.pack(f">{len(targets) + 2}H", source, len(targets), *targets))
        for reference_type, source, targets in references
        if reference_type in (b"dimg", b"auxl", b"prem") and {source, *targets} <= item_ids
    ]
    description = [
        _pack_box(b"hdlr", struct.pack(">8x4s13x", b"pict")),
        _pack_box(b"pitm", struct.pack(">4xH", primary_id)),
        _pack_box(b"iinf", struct.pack(">4xH", len(items)), *entries),
        _pack_box(b"iref", bytes(4), *retained_references) if retained_references else b"",
        _pack_properties(properties, {item_id: associations[item_id] for item_id in items}),
    ]

    def pack_header(data_offset: int) -> bytes:
        locations = [struct.pack(">4xBxH", 0x44, len(items))]  # 0x44: offsets and lengths have 4 bytes
        for item_id, data in items.items():
            locations.append(struct.pack(">H2xHII", item_id, 1, data_offset, len(data)))
            data_offset += len(data)
        meta_box = _pack_box(b"meta", bytes(4), *description, _pack_box(b"iloc", *locations))
        return _pack_box(b"ftyp", b"avif", bytes(4), b"avifmif1miaf") + meta_box

    return pack_header(len(pack_header(0)) + 8) + _pack_box(b"mdat", *items.values())


def _read_boxes(content: bytes) -> Iterator[_Box]:
    reader = _Reader(content)
    while len(header := reader.read(8)) == 8:
        size, box_type = struct.unpack(">I4s", header)
        # Size 1 means that a 64-bit size follows. Size 0, which gives a negative count here, means up to the end.
        byte_count = reader.read_integer(8) - 16 if size == 1 else size - 8
        yield box_type, reader.read(min(max(byte_count, -1), len(content)))


def _pack_box(box_type: bytes, *parts: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, parts)), box_type), *parts])


def _read_item_types(iinf: bytes) -> dict[int, bytes]:
    entries = _read_boxes(iinf[8 if iinf[0] else 6 :])
    return dict(struct.unpack_from(">4xH2x4s" if entry[0] == 2 else ">4xI2x4s", entry) for _, entry in entries)


def _read_references(iref: bytes) -> Iterator[_Reference]:
    id_size = 4 if iref[0] else 2
    for reference_type, payload in _read_boxes(iref[4:]):
        reader = _Reader(payload)
        source = reader.read_integer(id_size)
        yield reference_type, source, [reader.read_integer(id_size) for _ in range(reader.read_integer(2))]


def _read_associations(ipma: bytes) -> dict[int, list[tuple[int, int]]]:
    """Return the essential flag and the 1-based index of each property of each item."""
    reader = _Reader(ipma[4:])
    entry_size = 2 if ipma[3] & 1 else 1
    associations = {}
    for _ in range(reader.read_integer(4)):
        item_id = reader.read_integer(4 if ipma[0] else 2)
        entries = [reader.read_integer(entry_size) for _ in range(reader.read_integer(1))]
        associations[item_id] = [divmod(entry, 1 << (8 * entry_size - 1)) for entry in entries]
    return associations


def _pack_properties(properties: list[_Box], associations: dict[int, list[tuple[int, int]]]) -> bytes:
    new_indices: dict[_Box, int] = {}
    ipma = struct.pack(">4xI", len(associations))
    for item_id, entries in associations.items():
        retained = [
            is_essential << 7 | new_indices.setdefault(properties[index - 1], len(new_indices) + 1)
            for is_essential, index in entries
            if index and properties[index - 1][0] in _RETAINED_PROPERTIES
        ]
        ipma += struct.pack(">HB", item_id, len(retained)) + bytes(retained)
    return _pack_box(b"iprp", _pack_box(b"ipco", *(_pack_box(*box) for box in new_indices)), _pack_box(b"ipma", ipma))


def _read_items(content: bytes, meta: dict[bytes, bytes]) -> Iterator[tuple[int, bytes]]:
    reader = _Reader(meta[b"iloc"])
    version = reader.read(4)[0]
    offset_size, length_size = divmod(reader.read_integer(1), 16)
    base_offset_size, index_size = divmod(reader.read_integer(1), 16)
    id_size = 4 if version == 2 else 2
    for _ in range(reader.read_integer(id_size)):
        item_id = reader.read_integer(id_size)
        source = meta[b"idat"] if version and reader.read_integer(2) & 15 else content
        reader.read(2)  # data reference index
        base_offset = reader.read_integer(base_offset_size)
        extents = []
        for _ in range(reader.read_integer(2)):
            reader.read(index_size if version else 0)
            start = base_offset + reader.read_integer(offset_size)
            extents.append(source[start : start + reader.read_integer(length_size)])
        yield item_id, b"".join(extents)
