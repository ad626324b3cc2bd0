"""`get_data_bundle`: the torch datasets and data loaders of a config."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Literal, Never, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from datasets import Dataset
lazy from torch.utils.data import DataLoader

from hub_datasets.errors import InvalidInputError, MissingDependencyError
from hub_datasets.loaders.base import LoaderOptions, TokenizerOrName
from hub_datasets.loaders.image import ImageSize
from hub_datasets.loaders.registry import get_loader
from hub_datasets.modalities import require_inputs
from hub_datasets.storage.loading import SplitScheme, load_splits, read_arrow_columns
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import DatasetRoot, Store, open_store
lazy from hub_datasets.loaders.torch_data import SeededSampler, TensorBatch, TensorDataset, make_data_loader

Contents = Literal["processed", "raw"]


class DataBundle(dict[str, "TensorDataset | DataLoader[TensorBatch]"]):
    """A dict of datasets and data loaders, whose KeyError lists the available keys."""

    def __missing__(self, key: str) -> Never:
        raise KeyError(f"{key}: empty splits are omitted, and this bundle has {', '.join(self)}")


def get_data_bundle(
    name: str,
    root: DatasetRoot = "gtx",
    *,
    revision: str | None = None,
    splits: SplitScheme = "stored",
    train_batch_size: int = 32,
    test_batch_size: int | None = None,
    is_train: bool = False,
    contents: Contents = "processed",
    domains: str | Sequence[str] | None = None,
    categories: str | Sequence[str] | None = None,
    unannotated: bool = False,
    balanced: bool = False,
    seed: int = 0,
    num_workers: int = 0,
    window_size: int | None = None,
    stride: int | None = None,
    input_size: ImageSize | None = None,
    tokenizer_or_name: TokenizerOrName | None = None,
    max_length: int | None = None,
) -> DataBundle:
    """Build a torch dataset and a data loader for every split of a config.

    Args:
        name: A built config.
        root: The dataset directory, or a Hub id.
        revision: A tag, branch or commit on the Hub.
        splits: "source" selects the publisher's splits, as in `load`.
        train_batch_size: The number of examples in a training batch.
        test_batch_size: The same for `validation` and `test`. Default: `train_batch_size`.
        is_train: Keep only the normal examples of `train`, for anomaly detectors.
        contents: "raw" loads a series unscaled and with its missing values, from the config `NAME_raw`.
        domains: Keep only these machines, categories, locations or languages.
        categories: Another name for `domains`.
        unannotated: Include the examples whose mask is unknown, with an all-false mask.
        balanced: Sample every class of `train` equally often, with replacement.
        seed: The seed of the order of training examples in every epoch.
        num_workers: The number of processes that build batches.
        window_size: Series only. The number of rows in a window. Default: 100.
        stride: For series, the number of rows between the starts of consecutive windows. Default: 1. For text, the
            number of context tokens by which consecutive token windows overlap. Default: 128, or `max_length // 3`
            if that is smaller.
        input_size: Images only. The side of a square, or the (height, width), after resizing. Default: 256.
        tokenizer_or_name: Text only. A fast tokenizer, or its name. Default: "roberta-base".
        max_length: Text only. The number of tokens in an example. Default: 384.

    Returns:
        A dict with the keys `train_dataset` and `train_dataloader`, and the same for `validation` and `test`. An empty
        split has no keys. Only training batches are shuffled.

    Raises:
        MissingDependencyError: If torch is not installed.
        InvalidInputError: If `name` is not built, an argument is invalid, or the arguments select no examples.
        TypeError: If an argument does not apply to the config's modality.

    Example:
        >>> bundle = hub_datasets.get_data_bundle("demo", window_size=100, train_batch_size=32)
        >>> x, y, mask = next(iter(bundle["train_dataloader"]))
        >>> x.shape
        torch.Size([32, 100, 10])
    """
    if find_spec("torch") is None:
        raise MissingDependencyError('get_data_bundle requires torch: pip install "gtx-eval[torch]"')
    test_batch_size = test_batch_size or train_batch_size
    _validate_minimum("train_batch_size", train_batch_size, 1)
    _validate_minimum("test_batch_size", test_batch_size, 1)
    _validate_minimum("num_workers", num_workers, 0)

    store = open_store(root, revision)
    manifest = _read_manifest(store, name, contents)
    config = manifest.config
    if is_train and not config.has_negatives:
        raise InvalidInputError(f"`is_train` requires normal examples, but the task of {config.name} is {config.task}")
    options = LoaderOptions(
        window_size=window_size,
        stride=stride,
        input_size=input_size,
        tokenizer_or_name=tokenizer_or_name,
        max_length=max_length,
    )
    _validate_option_names(options, manifest)

    bundle = DataBundle()
    all_rows = load_splits(store, manifest, splits)
    for split, source in _select_domains(all_rows, manifest, categories if domains is None else domains).items():
        normal_only = is_train and split == "train"
        dataset = TensorDataset(
            source, config, options, normal_only=normal_only, include_unannotated=unannotated or not manifest.has_masks
        )
        if normal_only and len(dataset) == 0:
            raise InvalidInputError(f"`is_train` requires normal examples, but `train` of {config.name} has none")
        if split == "train":
            sampler = SeededSampler(dataset.labels, balanced=balanced, seed=seed)
            data_loader = make_data_loader(dataset, train_batch_size, num_workers, sampler)
        else:
            data_loader = make_data_loader(dataset, test_batch_size, num_workers)
        bundle[f"{split}_dataset"] = dataset
        bundle[f"{split}_dataloader"] = data_loader

    if all(len(value) == 0 for value in bundle.values()):
        raise InvalidInputError(
            f"{config.name} has no examples with these options; for a series, is window_size too large?"
        )
    return bundle


def _validate_minimum(parameter_name: str, value: int, minimum: int) -> None:
    if value < minimum:
        raise InvalidInputError(f"`{parameter_name}` must be at least {minimum}, got {value}")


def _read_manifest(store: Store, name: str, contents: Contents) -> Manifest:
    """Read the manifest of `name`, or that of its unscaled variant if `contents` is "raw"."""
    if contents not in get_args(Contents):
        raise InvalidInputError(f'`contents` must be "processed" or "raw", got {contents!r}')
    raw_name = f"{name}_raw"
    # A config without scaling statistics is its own raw variant.
    if contents == "raw" and (raw_name in store.index or store.read_manifest(name).scaling):
        name = raw_name
    return require_inputs(store.read_manifest(name))


def _validate_option_names(options: LoaderOptions, manifest: Manifest) -> None:
    """Raise TypeError if an option is set that the config's loader does not read."""
    supported_names = get_loader(manifest.config.modality).option_names
    specified_names = {name for name, value in vars(options).items() if value is not None}
    unsupported_names = sorted(specified_names.difference(supported_names))
    if unsupported_names:
        raise TypeError(
            f"{manifest.config.name} takes no {', '.join(unsupported_names)}; "
            f"its own options are: {', '.join(supported_names) or 'none'}"
        )


def _select_domains(
    all_rows: Mapping[str, Dataset], manifest: Manifest, domains: str | Sequence[str] | None
) -> dict[str, Dataset]:
    """Select the rows of `domains`, or all rows if it is None. A split without such rows is omitted."""
    if domains is None:
        return dict(all_rows)
    domain_names = [domains] if isinstance(domains, str) else list(domains)
    for domain in domain_names:
        if domain not in manifest.domains:
            raise InvalidInputError(
                f"`domains` of {manifest.config.name} must be among {', '.join(manifest.domains)}, got {domain!r}"
            )

    splits = {}
    for split, dataset in all_rows.items():
        row_domains = read_arrow_columns(dataset, ["domain"])["domain"]
        row_indices = np.flatnonzero(pc.is_in(row_domains, pa.array(domain_names, pa.string())))
        if len(row_indices) > 0:
            splits[split] = dataset.select(row_indices)
    return splits
