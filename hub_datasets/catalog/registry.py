"""The registry of built-in configs."""

from hub_datasets.catalog import (
    asd,
    demo,
    ksdd,
    molecules,
    mvtec,
    oxford_pets,
    photos,
    plants,
    questions,
    rationales,
    smd,
)
from hub_datasets.catalog.config import Config
from hub_datasets.errors import InvalidInputError, suggest_name

CONFIGS: dict[str, Config] = {
    config.name: config
    for config in (
        *demo.CONFIGS,
        *smd.CONFIGS,
        *asd.CONFIGS,
        *plants.CONFIGS,
        *mvtec.CONFIGS,
        *ksdd.CONFIGS,
        *oxford_pets.CONFIGS,
        *questions.CONFIGS,
        *rationales.CONFIGS,
        *molecules.CONFIGS,
        *photos.CONFIGS,
    )
}


def get_config(name: str) -> Config:
    """Return the built-in config called `name`."""
    if name not in CONFIGS:
        suggestion = suggest_name(name.lower(), CONFIGS)
        raise InvalidInputError(f"`name` must be a built-in config (see `gtx list`), got {name!r}.{suggestion}")
    return CONFIGS[name]
