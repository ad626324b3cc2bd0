import pytest

from conversion.add import add_images
from hub_datasets.errors import InvalidInputError
from tests.conversion.add.images.sources import CASES, GRAY_MASK, MASK, write_source
from tests.conversion.own_rows import save_image


def test_add_images_returns_specification_and_writes_nothing_in_dry_run(tmp_path):
    specification = add_images("own", CASES / "augmented-copies/export", out=tmp_path / "gtx", dry_run=True)
    assert (specification.annotation_format, specification.split_source) == ("coco", "folder")
    assert specification.describe()["--task"] == "detection"
    assert not (tmp_path / "gtx").exists()


@pytest.mark.parametrize("parameter", ["task", "annotation_format", "box_origin", "mask_polarity", "ignore_value"])
def test_add_images_rejects_unknown_choice(parameter, add_and_read, source):
    with pytest.raises(InvalidInputError, match=f"`{parameter}`.*got 'other'"):
        add_and_read(source, **{parameter: "other"})


def test_cli_add_images_prints_summary_and_errors(gtx, source, tmp_path):
    write_source(source, ["images/a.png", "images/b.png"], ["masks/a.png"])
    options = ("--source", source, "--maskless-normal", "--mask-value", "255")
    assert f"2 rows, 1 positive, {MASK.sum()} marked" in gtx("add", "images", "own", *options, cwd=tmp_path).stdout
    assert "name of a built-in config" in gtx("add", "images", "terra", *options, cwd=tmp_path).stderr


def test_cli_add_images_prints_specification_in_dry_run(gtx, source, tmp_path):
    save_image(~GRAY_MASK, write_source(source, ["images/a.png"]) / "masks/a.png")
    expected_lines = ["--mask-polarity black-on-white", "--ignore-value 7", "--pixel-range -1 4095", "--split none"]
    options = " ".join([*expected_lines, "--annotation-format masks --box-origin 0 --dry-run"]).split()
    output = gtx("add", "images", "own", "--source", source, *options, cwd=tmp_path).stdout
    assert set(expected_lines) <= {" ".join(line.split()) for line in output.splitlines()}
    assert not (tmp_path / "gtx").exists()
