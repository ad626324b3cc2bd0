"""The config of a user's own dataset."""

from hub_datasets.catalog import CONFIGS, Config, ModalityName, Task
from hub_datasets.catalog.licences import OPEN_LICENCES, VERSIONED_FAMILY_PATTERN, normalize_licence, validate_licence
from hub_datasets.errors import InvalidInputError


def make_user_config(
    name: str,
    modality: ModalityName,
    task: Task,
    licence: str = "",
    credit: str = "",
    *,
    masks: str = "",
    synthetic: bool = False,
) -> Config:
    """Create the config of a user's dataset. It is redistributable only if `licence` is an open licence.

    Any other licence is stored as "other", with its text in `Config.limits`.
    """
    reserved_names = set(CONFIGS) | {config.collection for config in CONFIGS.values() if config.collection}
    if name.lower().removesuffix("_raw") in reserved_names:
        raise InvalidInputError(f"{name!r} is the name of a built-in config: choose another, such as my_{name}")

    licence_id = normalize_licence(licence)
    if VERSIONED_FAMILY_PATTERN.fullmatch(licence_id):
        validate_licence(licence_id, name)  # rejects a version that does not exist
    is_open = licence_id in OPEN_LICENCES
    limits: tuple[str, ...] = ()
    if not is_open and licence_id not in ("", "other"):
        licence_id = "other"
        limits = (f"Licence: {licence.strip()}",)
    return Config(
        name=name,
        modality=modality,
        task=task,
        title=name,
        licence=licence_id,
        redistributable=is_open,
        credit=credit,
        masks=masks,
        limits=limits,
        synthetic=synthetic,
    )
