from dataclasses import fields, replace

import pytest

from hub_datasets import CONFIGS, Config
from hub_datasets.errors import InvalidInputError


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".lock", "a\n"])
def test_config_rejects_name_that_is_not_a_plain_directory_name(name):
    with pytest.raises(InvalidInputError, match="`name` must be up to 64 letters"):
        Config(name, "series", "detection")


def test_config_rejects_unknown_task():
    with pytest.raises(InvalidInputError, match=r"`task` must be one of detection, .*, got 'ranking'"):
        Config("plant", "series", "ranking")


def test_config_to_dict_stores_one_key_per_field():
    config = replace(CONFIGS["smd"], has_offensive_content=True)
    assert len(config.to_dict()) == len(fields(Config))
    assert Config.from_dict(config.to_dict()) == config
