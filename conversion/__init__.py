"""Raw sources to Parquet."""

from conversion.migration import upgrade
from conversion.parsed import Chunk, Parsed
from conversion.pipeline import build, convert

__all__ = ["Chunk", "Parsed", "build", "convert", "upgrade"]
