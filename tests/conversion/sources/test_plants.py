import gzip
import hashlib
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks import replicas
from conversion import convert
from conversion.formats.events import Event, EventLabeler
from conversion.sources.plants.declarations import PLANTS, read_attacks, read_sensor_names
from hub_datasets.catalog import CONFIGS
from hub_datasets.errors import InvalidInputError
from tests.conversion.series_rows import get_masked_feature_names, read_series_rows


@pytest.fixture(scope="module")
def replica_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("plants")
    return {plant: replicas.write_replica(plant, root / plant, margin=5) for plant in PLANTS}


@pytest.fixture
def copy_replica(replica_directories, tmp_path):
    return lambda plant: shutil.copytree(replica_directories[plant], tmp_path / "raw données")


@pytest.fixture
def convert_raw(tmp_path):
    def convert_and_read(plant, source):
        (manifest,) = convert(plant, source, tmp_path / "gtx", raw=True)
        return manifest, read_series_rows(tmp_path / "gtx", manifest)

    return convert_and_read


def edit_file(path, transform_text):
    path.write_bytes(transform_text(path.read_bytes().decode()).encode())


def remove_lines(path, pattern):
    edit_file(path, lambda text: "".join(line for line in text.splitlines(True) if not re.match(pattern, line)))


@pytest.mark.parametrize(("plant", "sensor_count"), [("hai", 86), ("swat", 51), ("wadi", 127)])
def test_attack_tables_match_published_counts(plant, sensor_count):
    attacks, _ = read_attacks(PLANTS[plant])
    labeler = EventLabeler(attacks, sensor_count)
    counts = dict.fromkeys(CONFIGS[plant].expected, 0)
    assert len(read_sensor_names(PLANTS[plant])) == sensor_count
    for file, declared in zip(replicas.FILES[plant], PLANTS[plant].files, strict=True):
        times = replicas.make_timestamps(plant, file)
        assert (len(times), *(str(timestamp.item()) for timestamp in times[[0, -1]])) == (
            declared.row_count,
            declared.first_time,
            declared.last_time,
        )
        annotations = labeler.annotate_rows(times, None)
        counts["rows"] += len(times)
        if "explanation" in annotations:
            counts["positives"] += annotations["y"].sum()
            counts["marked"] += annotations["explanation"].sum()
            counts["unannotated"] += (annotations["y"] & ~annotations["explanation"].any(1)).sum()
    assert counts == CONFIGS[plant].expected


def test_convert_hai_matches_counts_of_real_files(raw_dir, tmp_path):
    (manifest,) = convert("hai", raw_dir / "hai", tmp_path)
    total = manifest.total
    assert (total.rows, total.positives, total.marked, total.unannotated) == (262_801, 3_766, 5_469, 0)
    rows = pd.concat(pd.read_parquet(tmp_path / shard.path, columns=["id", "y", "event"]) for shard in manifest.shards)
    positives = rows[rows.y == 1]
    counts_by_file = positives.groupby(positives.id.str.split("/").str[1].to_numpy()).event.agg(["size", "nunique"])
    assert counts_by_file.T.to_dict("list") == {"test1": [885, 7], "test2": [2_881, 17]}


@pytest.mark.parametrize("name", ["train1.csv", "test1.csv", "test2.csv"])
def test_hai_download_checksum_matches_real_file(raw_dir, name):
    checksums = {source.name: source.sha256 for source in CONFIGS["hai"].sources}
    with gzip.open(raw_dir / f"hai/hai-22.04/{name}.gz") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == checksums[name]


@pytest.mark.parametrize("plant", PLANTS)
def test_convert_plant_stores_values_and_union_of_attack_targets(replica_directories, convert_raw, plant):
    manifest, rows = convert_raw(plant, replica_directories[plant])
    times = np.concatenate([replicas.make_timestamps(plant, file, margin=5) for file in replicas.FILES[plant]])
    assert sorted(rows.timestamp) == sorted(times.tolist())
    values, is_attacked = replicas.simulate_plant(plant, np.sort(times))
    rows = rows.sort_values("timestamp")
    np.testing.assert_array_equal(np.array(rows.x.tolist(), np.float32), np.array(values, np.float32).T)
    if plant != "wadi_a2":
        assert rows.y.tolist() == is_attacked.tolist()
    attacks = replicas.read_attacks(plant)
    for row in rows.itertuples():
        targets = {name for start, end, names in attacks if start <= row.timestamp <= end for name in names if name}
        assert get_masked_feature_names(manifest, row.explanation) == ((targets or None) if row.y else set())
    assert set(rows.source_split[rows.y == 1]) == {"test"}
    assert manifest.partial


def test_convert_wadi_reports_overlapping_and_disputed_attacks(replica_directories, convert_raw):
    manifest, rows = convert_raw("wadi", replica_directories["wadi"])
    assert {"3", "3;4", "7a;7b"} <= set(rows.event)
    disputed = rows.event.str.split(";").str[0].isin(["3", "9", "13", "15"]).sum()
    assert f"disputed (3, 9, 13, 15; {disputed} rows)" in " ".join(manifest.notes)


def test_convert_wadi_a2_uses_label_column_and_counts_disagreements(replica_directories, convert_raw):
    manifest, rows = convert_raw("wadi_a2", replica_directories["wadi_a2"])
    by_time = rows.set_index("timestamp")
    assert by_time.y["2017-10-09 19:25:01":"2017-10-09 19:25:04"].tolist() == [0, 0, 1, 1]
    assert by_time.loc["2017-10-11 00:07:33", ["y", "annotated"]].tolist() == [1, False]
    assert by_time.y["2017-10-11 12:07:33"] == 0
    assert f"{(~rows.annotated).sum()} rows labelled positive lie in no listed attack" in " ".join(manifest.notes)
    assert re.search(r"rows of listed attacks \(1, .*13.*\) are labelled normal", " ".join(manifest.notes))


def swap_day_and_month(text):
    return re.sub(r"(\d+)/(\d+)/(201\d)", r"\2/\1/\3", text)


EXPORT_VARIANTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "title rows": lambda text: "Exported from the historian\r\n\r\n" + text,
    "LF, unpadded": lambda text: re.sub(r"(?m)(^|,) ", r"\1", text.replace("\r\n", "\n")),
    "the other order of day and month": swap_day_and_month,
    "ISO dates": lambda text: re.sub(r" (\d+)/(\d+)/(201\d)", lambda m: f"{m[3]}-{m[2]:0>2}-{m[1]:0>2}", text),
    "A ttack": lambda text: text.replace(",Attack", ",A ttack"),
    "capitals": str.upper,
}


@pytest.mark.parametrize(
    ("plant", "variant"),
    [
        *(("swat", variant) for variant in EXPORT_VARIANTS),
        ("wadi", "the other order of day and month"),
        ("wadi", "semicolons and decimal commas"),
        ("hai", "semicolons and decimal commas"),
    ],
)
def test_convert_plant_writes_equal_shards_from_export_variants(
    replica_directories, copy_replica, tmp_path, plant, variant
):
    directory = copy_replica(plant)
    for path in list(directory.iterdir()):
        edit_file(path, EXPORT_VARIANTS[variant])
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    (expected,) = convert(plant, replica_directories[plant], tmp_path / "gtx")
    (actual,) = convert(plant, directory, tmp_path / "gtx")
    assert actual.shards == expected.shards


def test_convert_swat_writes_equal_shards_from_workbooks_and_csv(replica_directories, tmp_path):
    replicas.write_replica("swat", tmp_path / "SWaT.A1 & A2_Dec 2015/Physical", ".xlsx", margin=5)
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path, "SWaT.A1 & A2_Dec 2015")
    from_workbooks = convert("swat", archive, tmp_path / "gtx")[0]
    assert from_workbooks.shards == convert("swat", replica_directories["swat"], tmp_path / "gtx")[0].shards


def test_convert_swat_falls_back_to_normal_v1_with_its_row_count(copy_replica, convert_raw):
    directory = copy_replica("swat")
    file = replicas.ReplicaFile("SWaT_Dataset_Normal_v1", "2015-12-22 16:30:00", 495_000)
    replicas.write_file("swat", file, replicas.make_timestamps("swat", file, margin=5), directory / f"{file.stem}.csv")
    assert convert_raw("swat", directory)[1].timestamp.min() == pd.Timestamp("2015-12-22 16:00")
    (directory / "SWaT_Dataset_Normal_v0.csv").unlink()
    manifest, rows = convert_raw("swat", directory)
    assert rows.timestamp.min() == pd.Timestamp("2015-12-22 16:30")
    assert manifest.config.expected["rows"] == 944_919


def test_convert_hai_leaves_positive_training_row_unannotated(copy_replica, convert_raw):
    directory = copy_replica("hai")
    edit_file(directory / "train1.csv", lambda text: text.replace(",0\r\n", ",1\r\n", 1))
    manifest, rows = convert_raw("hai", directory)
    assert rows[~rows.annotated][["id", "y"]].to_numpy().tolist() == [["hai/train1/000000000", 1]]
    assert "1 rows labelled positive lie in no listed attack" in " ".join(manifest.notes)


def test_event_labeler_leaves_positive_row_unannotated_outside_events():
    times = np.datetime64("2024-01-01", "us") + np.arange(5) * np.timedelta64(1, "s")
    labeler = EventLabeler([Event("a", times[1], times[2], (0,), "attack a")], 2)
    annotations = labeler.annotate_rows(times, np.array([0, 1, 1, 1, 0]))
    assert (annotations["y"].tolist(), annotations["explanation"][:, 0].tolist()) == ([0, 1, 1, 1, 0], [0, 1, 1, 0, 0])
    assert labeler.make_disagreement_notes("attack")[0].startswith("1 rows labelled positive lie in no listed attack")


def test_convert_hai_rejects_attack_without_positive_rows(copy_replica, convert_raw):
    directory = copy_replica("hai")
    edit_file(directory / "test2.csv", lambda text: re.sub(r"(?m)^(2021-07-13 17:2.*),1\r", r"\1,0\r", text))
    with pytest.raises(InvalidInputError, match=r"attack A202 .* covers no labelled row of .*test2.csv"):
        convert_raw("hai", directory)
    remove_lines(directory / "test1.csv", "2021-07-10 07:")
    with pytest.raises(InvalidInputError, match=r"attack A102 .* covers no row of .*test1.csv"):
        convert_raw("hai", directory)


def test_convert_hai_is_partial_with_missing_or_short_files(copy_replica, convert_raw):
    directory = copy_replica("hai")
    (directory / "train3.csv").unlink()
    remove_lines(directory / "test1.csv", "2021-07-1(0 2|1)")
    notes = " ".join(convert_raw("hai", directory)[0].notes)
    assert "train3 is missing" in notes
    assert re.search(r"test1.csv is truncated .* of 86,400 rows, from .* to 2021-07-10 19:22", notes)


@pytest.mark.parametrize(
    ("transform_text", "message"),
    [
        (lambda text: "version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "is a Git LFS pointer"),
        (lambda text: text[:-200], "the file is truncated"),
        (lambda text: text.splitlines()[0], "is truncated: it has no rows"),
        (lambda text: text.replace("P2_SCO", "P2_CO_rpm"), "another release, HAI 21.03"),
        (lambda text: text.replace("P1_PCV01D", "other"), "lacks P1_PCV01D"),
        (lambda text: text.replace("2021-", "2022-"), "row 2: 2022-07-10 00:00:01 is outside test1's span"),
        (lambda text: text + text.splitlines()[1], "the time goes back"),
        (lambda text: re.sub(r"(:\d\d):\d\d,", r"\1,", text), "the times have lost their seconds"),
        (lambda text: text.replace(",1\r\n", ",2\r\n"), "the label '2' in 'Attack' is none of 0, 1"),
    ],
)
def test_convert_hai_reports_invalid_file(copy_replica, tmp_path, transform_text, message):
    directory = copy_replica("hai")
    edit_file(directory / "test1.csv", transform_text)
    with pytest.raises(InvalidInputError, match=f"test1.csv.*{message}"):
        convert("hai", directory, tmp_path / "gtx")
    assert not (tmp_path / "gtx").exists()


def test_convert_wadi_names_other_release(replica_directories, convert_raw):
    with pytest.raises(InvalidInputError, match="WADI A2, which converts as wadi_a2"):
        convert_raw("wadi", replica_directories["wadi_a2"])
    with pytest.raises(InvalidInputError, match="WADI A1, which converts as wadi;"):
        convert_raw("wadi_a2", replica_directories["wadi"])


def test_convert_wadi_a2_rejects_counter_that_contradicts_minutes(copy_replica, convert_raw):
    directory = copy_replica("wadi_a2")
    edit_file(directory / "WADI_14days_new.csv", lambda text: text.replace("\n2,", "\n9,", 1))
    with pytest.raises(InvalidInputError, match="row 3: the time has no hour, and Row does not fit"):
        convert_raw("wadi_a2", directory)


def test_convert_hai_rejects_older_release_and_skips_it_in_clone(raw_dir, replica_directories, convert_raw, tmp_path):
    older_directory = tmp_path / "clone/hai-20.07"
    older_directory.mkdir(parents=True)
    shutil.copy(raw_dir / "hai-20.07/train1_head.csv", older_directory / "train1.csv")
    with pytest.raises(InvalidInputError, match=r"another release, HAI 20\.07"):
        convert_raw("hai", older_directory.parent)
    shutil.copytree(replica_directories["hai"], older_directory.with_name("hai-22.04"))
    assert len(convert_raw("hai", older_directory.parent)[0].sources) == 10
