"""The conversion pipeline: download, read, split, encode, write and commit."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from conversion.encoders.registry import ENCODERS
from conversion.parsed import Chunk, Parsed
from conversion.writer import ProgressCallback, write_shards
from hub_datasets.catalog import Config, get_config
from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.metric_space import install_metric
from hub_datasets.storage.manifest import Manifest, compute_file_sha256
from hub_datasets.storage.store import DatasetRoot
from hub_datasets.storage.transaction import commit_configs, open_staging_directory
lazy from conversion.fetch import fetch_sources
lazy from conversion.sources.registry import READERS

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_PROGRESS_INTERVAL_ROWS = 100


def convert(
    name: str, source: DatasetRoot | None = None, out: DatasetRoot = "gtx", raw: bool = False, progress: bool = False
) -> list[Manifest]:
    """Add a built-in config to a dataset directory, or replace it. On any error, the directory is unchanged.

    Args:
        name: A config name from `gtx list`.
        source: The publisher's files. By default, public data is downloaded.
        out: The dataset directory.
        raw: For a series, write `NAME_raw`, which is unscaled and retains missing values.
        progress: Whether to show a progress bar.

    Returns:
        The new manifests: one, or one for each MVTec category in `source`.

    Raises:
        InvalidInputError: `name` is unknown, `raw` is set for another modality, or a source file is invalid.
        OSError: `source` does not exist, a download fails, or `out` cannot be written.

    Example:
        >>> (manifest,) = convert("demo", out="gtx")
        >>> manifest.config.name
        'demo'
    """
    config = get_config(name)
    _validate_raw(raw, config)
    if source is not None and not Path(source).exists():
        raise FileNotFoundError(f"{source} does not exist. {config.access}".strip())
    if source is None and (config.sources or config.access):
        source = fetch_sources(config)

    def read_configs(temporary_directory: Path) -> Sequence[Parsed]:
        # Synthetic datasets have no source.
        return READERS[config.reader](config, Path(source or temporary_directory), temporary_directory)

    return _run_pipeline(read_configs, Path(out), raw=raw, show_progress=progress)


def build(
    parsed: Parsed | Callable[[Path], Parsed], out: DatasetRoot = "gtx", raw: bool = False, progress: bool = False
) -> Manifest:
    """Add a reader's output to a dataset directory. On any error, the directory is unchanged.

    Args:
        parsed: The samples, or a function that reads them and takes a temporary directory.
        out: The dataset directory.
        raw: For a series, write `NAME_raw`, which is unscaled and retains missing values.
        progress: Whether to show a progress bar.

    Returns:
        The new manifest.

    Raises:
        InvalidInputError: There is no sample, a sample is invalid, or `raw` is set for another modality.
        OSError: `out` cannot be written.

    Example:
        >>> chunk = Chunk(readings, labels, domain="pump")
        >>> manifest = build(Parsed(Config("pumps", "series", "detection"), [chunk], feature_names=["flow"]))
    """

    def read_configs(temporary_directory: Path) -> Sequence[Parsed]:
        return [parsed(temporary_directory) if callable(parsed) else parsed]

    (manifest,) = _run_pipeline(read_configs, Path(out), raw=raw, show_progress=progress)
    return manifest


def _run_pipeline(
    read_configs: Callable[[Path], Sequence[Parsed]], output_directory: Path, *, raw: bool, show_progress: bool
) -> list[Manifest]:
    """Write every config to a staging directory, then commit them in one transaction."""
    progress = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.completed:,} rows"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        disable=not show_progress,
    )
    try:
        with open_staging_directory(output_directory) as staging_directory, progress:
            parsed_configs = read_configs(_make_temporary_directory(staging_directory))
            manifests = [_write_config(parsed, staging_directory, raw, progress) for parsed in parsed_configs]
            commit_configs(output_directory, staging_directory, manifests)
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS:
            cause = os.strerror(error.errno)
            raise OSError(f"cannot write to {output_directory}: {cause}; nothing was changed") from error
        raise
    install_metric(output_directory)
    return manifests


def _write_config(parsed: Parsed, staging_directory: Path, raw: bool, progress: Progress) -> Manifest:
    """Write one config's shards to `staging_directory`, and return its manifest."""
    config = parsed.config
    _validate_raw(raw, config)
    if raw:
        config = replace(config, name=f"{config.name}_raw")
    draft = Manifest(
        config,
        feature_names=tuple(parsed.feature_names),
        class_names=tuple(parsed.class_names),
        shape=tuple(parsed.shape),
        raw=raw,
    )
    task_id = progress.add_task(f"Reading {config.name}", total=None)
    advance_progress = partial(progress.advance, task_id)
    parsed.samples = _track_progress(parsed.samples, advance_progress)
    with _BackgroundHasher() as hasher:
        hasher.submit(parsed.files)
        plan = ENCODERS[config.modality](parsed, draft, _make_temporary_directory(staging_directory))
        if not plan.row_count:
            raise InvalidInputError(f"the source of {config.name} holds no rows")
        hasher.submit(parsed.files)  # the reader may have appended files
        progress.update(task_id, description=f"Writing {config.name}", completed=0, total=plan.row_count)
        shards = write_shards(plan, draft, staging_directory, advance_progress)
        source_checksums = hasher.collect_checksums()
    return replace(
        draft,
        domains=tuple(plan.domains),
        reference=tuple(parsed.reference),
        pixel_range=parsed.pixel_range,
        partial=parsed.partial or plan.row_count < config.expected.get("rows", 0),
        notes=tuple(parsed.notes),
        scaling=plan.scaling,
        constant_events=plan.list_constant_events(),
        sources=source_checksums,
        shards=shards,
    )


def _make_temporary_directory(staging_directory: Path) -> Path:
    return Path(tempfile.mkdtemp(prefix=".", dir=staging_directory))


def _validate_raw(raw: bool, config: Config) -> None:
    if raw and config.modality != "series":
        raise InvalidInputError(
            f"`raw` (--raw) applies to series only, but {config.name} has the modality {config.modality!r}, "
            "which is always stored unscaled"
        )


def _track_progress[SampleT](samples: Iterable[SampleT], advance_progress: ProgressCallback) -> Iterator[SampleT]:
    unreported_row_count = 0
    for sample in samples:
        unreported_row_count += len(sample.y) if isinstance(sample, Chunk) else 1
        if unreported_row_count >= _PROGRESS_INTERVAL_ROWS:
            advance_progress(unreported_row_count)
            unreported_row_count = 0
        yield sample


class _BackgroundHasher:
    """Computes the SHA-256 checksums of source files on a background thread."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._futures: dict[Path, Future[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._executor.shutdown(cancel_futures=True)

    def submit(self, paths: Iterable[Path]) -> None:
        """Schedule the files that are not scheduled yet."""
        for path in paths:
            if path not in self._futures:
                self._futures[path] = self._executor.submit(compute_file_sha256, path)

    def collect_checksums(self) -> dict[str, str]:
        """Wait for the checksums. Keys are relative to the files' common directory, so that no local path is stored."""
        if not self._futures:
            return {}
        # Unlike `Path.resolve`, `abspath` retains the name of a symbolic link. Tuples are far faster than paths here.
        futures = {Path(os.path.abspath(path)).parts: future for path, future in self._futures.items()}  # noqa: PTH100
        common_directory = Path(os.path.commonpath([Path(*parts) for parts in {parts[:-1] for parts in futures}]))
        depth = len(common_directory.parts)
        return {"/".join(parts[depth:]): futures[parts].result() for parts in sorted(futures)}
