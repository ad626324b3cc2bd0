"""Recognition of image files, their decoding errors, and parallel decoding."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

from PIL import Image

from conversion.writer import THREAD_COUNT
from hub_datasets.errors import InvalidInputError

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".gif", ".pgm", ".ppm", ".pbm"),
)
_ITEMS_PER_TASK = 16

# The exceptions that Pillow raises for a corrupt or oversized file.
IMAGE_DECODING_ERRORS = (OSError, SyntaxError, IndexError, ValueError, Image.DecompressionBombError)


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


@contextmanager
def wrap_image_errors(location: object) -> Iterator[None]:
    """Convert Pillow's decoding errors to an `InvalidInputError` whose message starts with `location`."""
    try:
        yield
    except InvalidInputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise InvalidInputError(f"{location}: not an image, or corrupt") from error
    except IMAGE_DECODING_ERRORS as error:
        raise InvalidInputError(f"{location}: cannot read the image ({error})") from error


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Apply `function` to `items` on threads, and yield the results in order. An error cancels the pending items."""
    batches = batched(items, _ITEMS_PER_TASK, strict=False)
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        for results in executor.map(lambda batch: [function(item) for item in batch], batches):
            yield from results
