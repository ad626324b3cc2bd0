import pytest

from conversion.add import add_images
from hub_datasets.storage.verification import verify_configs
from tests.conversion.own_rows import read_rows_by_id


@pytest.fixture
def source(tmp_path):
    return tmp_path / "mes données"


@pytest.fixture
def add_and_read(tmp_path):
    """Return a function that calls `add_images`, verifies the result, and returns the manifest and the rows by id."""

    def run_conversion(source, *arguments, **options):
        manifest = add_images("own", source, *arguments, out=tmp_path / "gtx", **options)
        assert verify_configs(tmp_path / "gtx") == {"own": []}
        return manifest, read_rows_by_id(manifest, tmp_path / "gtx")

    return run_conversion
