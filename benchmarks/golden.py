"""Record the results of small conversions and runs, or compare them with a recording.

A refactoring must leave them equal. Training rounds differently on another processor, so recordings are not committed:
record on the commit before the change, and compare on the same machine.

    python -m benchmarks.golden record DIRECTORY [CASE]...
    python -m benchmarks.golden compare DIRECTORY [CASE]...

A CASE is a prefix of a case's name, such as `convert` or `run_series`. Real data is found through `GTX_RAW_DIR`.
"""

import argparse
import difflib
import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import conversion
import conversion.add
import gtx_eval
from benchmarks import replicas

type Case = Callable[[Path], str]

RAW_SOURCES = {
    "demo": None,
    "demo_shortcut": None,
    "demo_grids": None,
    "smd": "smd",
    "hai": "hai",
    "mvtec_bottle": "mvtec_ad",
    "squad": "squad",
    "squad_v2": "squad",
    "xquad": "xquad",
    "cuad": "cuad",
    "benzene": "graph_attribution",
    "terra": "cct20_slice",
}
DOMAINS = np.array(["a", "b", "c"]).repeat(20)
RUN_OPTIONS = {"train_steps": 8, "samples": 3, "judged": 8, "steps": 4, "max_steps": 4, "progress": False}
SHIFT_OPTIONS = {"train_steps": 3, "judged": 12, "samples": 4, "inserted": 2, "pairs": 4, "steps": 2, "progress": False}
GRADIENT_METHODS = ["grad", "intg", "gradient_shap", "contrast"]
QUESTION_MODEL = "distilbert/distilbert-base-cased-distilled-squad"


def _describe_dataset(directory: Path) -> str:
    """Return each manifest without its prose. It holds the SHA-256 of every shard."""
    descriptions = []
    for path in sorted(directory.glob("*/manifest-*.json")):
        manifest = json.loads(path.read_bytes())
        manifest["config"] = {key: manifest["config"][key] for key in ("name", "modality", "task", "licence")}
        manifest["notes"] = len(manifest["notes"])
        descriptions.append(json.dumps(manifest, indent=1, sort_keys=True))
    return "\n".join(descriptions)


def _describe_tables(directory: Path, failures: dict[str, str]) -> str:
    """Return every CSV file of a run, with its rows and columns sorted."""
    if failures:
        raise RuntimeError(f"Expected no failures, got {failures}.")
    descriptions = []
    for path in sorted(directory.glob("*.csv")):
        table = pd.read_csv(path).sort_index(axis=1)
        header, *rows = table.to_csv(index=False, float_format="%.9g").splitlines()
        descriptions += [path.name, header, *sorted(rows)]
    return "\n".join(descriptions)


def _convert_builtin(name: str, directory: Path) -> None:
    source = RAW_SOURCES[name]
    conversion.convert(name, None if source is None else Path(os.environ["GTX_RAW_DIR"], source), directory)


def _convert_replica(name: str, directory: Path) -> None:
    conversion.convert(name, replicas.write_replica(name, directory.with_name("raw"), margin=5), directory)


def _add_series(name: str, directory: Path) -> None:
    row_indices = np.arange(600)
    masks = np.column_stack([row_indices % 20 > 14, row_indices < 0, row_indices < 0])
    readings = np.random.default_rng(0).integers(0, 64, masks.shape) / 16 + 9 * masks
    options = {"domain": DOMAINS.repeat(10), "group": row_indices // 20, "out": directory}
    conversion.add.add_series(name, readings, label=masks.any(1), masks=masks, **options)


def _add_images(name: str, directory: Path, task: str = "classification") -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (60, 32, 32, 3), np.uint8)
    labels = np.arange(60) % 2
    masks = np.broadcast_to(np.arange(32) < 9, (60, 32, 32))
    if task == "detection":
        conversion.add.add_images(name, pixels, labels, masks & (labels == 1)[:, None, None], task=task, out=directory)
    else:
        conversion.add.add_images(name, pixels, labels, masks, domain=DOMAINS, task=task, out=directory)


def _add_text(name: str, directory: Path) -> None:
    texts = [f"The pump stopped at {hour} because a valve leaked." for hour in range(10, 30)]
    questions = ["When did the pump stop?"] * len(texts)
    conversion.add.add_text(name, texts, spans=[[(20, 22)]] * len(texts), question=questions, out=directory)


def _add_grids(name: str, directory: Path) -> None:
    generator = np.random.default_rng(0)
    patches = generator.normal(5, 2, (60, 2, 4, 4))
    options = {"valid": generator.random((60, 4, 4)) < 0.8, "domain": DOMAINS, "reference": [1, -1], "out": directory}
    conversion.add.add_grids(name, patches, patches[:, 0] - patches[:, 1], **options)


def _record_conversion(build: Callable[[str, Path], None], name: str, directory: Path) -> str:
    build(name, directory / "gtx")
    return _describe_dataset(directory / "gtx")


def _record_run(build: Callable[[str, Path], None], name: str, directory: Path, **options: object) -> str:
    build(name, directory / "gtx")
    run = gtx_eval.run(name, data=directory / "gtx", out=directory / "run", **RUN_OPTIONS | options)
    return _describe_tables(run.folder, run.failures)


def _record_shift(build: Callable[[str, Path], None], directory: Path, **options: object) -> str:
    build("own", directory / "gtx")
    options = SHIFT_OPTIONS | {"held_out": "a"} | options
    shift = gtx_eval.shift("own", data=directory / "gtx", out=directory / "run", **options)
    return _describe_tables(shift.folder, shift.failures)


def _record_scores(directory: Path) -> str:
    generator = np.random.default_rng(0)
    masks = generator.random((40, 24, 24)) < 0.1
    metrics = [name for name in gtx_eval.METRICS if not name.startswith("span")]
    options = {"metrics": metrics, "groups": np.arange(40) // 2, "intervals": True}
    scores = {
        name: gtx_eval.score(generator.normal(size=(40, 3, 24, 24)) + strength * masks[:, None], masks, **options)
        for name, strength in {"weak": 1, "strong": 2}.items()
    }
    tables = [*(result.table() for result in scores.values()), gtx_eval.compare(scores)]
    return "\n".join(table.to_csv(float_format="%.12g") for table in tables)


def _list_cases() -> dict[str, Case]:
    add_defects = partial(_add_images, task="detection")
    cases: dict[str, Case] = {"score": _record_scores}
    cases |= {f"convert_{name}": partial(_record_conversion, _convert_builtin, name) for name in RAW_SOURCES}
    cases |= {f"convert_{name}": partial(_record_conversion, _convert_replica, name) for name in ("swat", "wadi")}
    builders = {"series": _add_series, "images": _add_images, "text": _add_text, "grids": _add_grids}
    cases |= {f"add_{name}": partial(_record_conversion, build, "own") for name, build in builders.items()}
    all_methods = [*GRADIENT_METHODS, "lime", "shap"]
    return cases | {
        "run_series": partial(_record_run, _add_series, "own", window=4, methods=all_methods, draws=2, negatives=0.5),
        "run_series_folds": partial(_record_run, _add_series, "own", models="lr", methods=["grad"], folds=2),
        "run_image_classes": partial(
            _record_run, _add_images, "own", image_size=32, methods=[*GRADIENT_METHODS, "grad_cam"], train_steps=3
        ),
        "run_image_defects": partial(
            _record_run, add_defects, "own", image_size=32, methods=["grad", "grad_cam", "contrast"], train_steps=2
        ),
        "run_text": partial(
            _record_run,
            _add_text,
            "own",
            models=QUESTION_MODEL,
            methods=[*GRADIENT_METHODS, "predicted_span"],
            samples=2,
        ),
        "run_graph": partial(_record_run, _convert_builtin, "benzene", methods=all_methods),
        "shift_series": partial(
            _record_shift, _add_series, window=4, reference=[1, 0, 0], repeats=2, search=2, methods=["grad", "intg"]
        ),
        "shift_grid": partial(_record_shift, _add_grids, model="unet_narrow", algorithms=["erm", "dre"]),
        "shift_image": partial(
            _record_shift,
            _add_images,
            model="resnet18_early",
            image_size=32,
            algorithms=["erm", "cgc", "dre", "dre_released"],
            hyperparameters={"batch_size": 2},
        ),
    }


def main() -> None:
    """Record or compare the selected cases, and exit with status 1 if one differs."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("prefixes", nargs="*", default=[""])
    arguments = parser.parse_args()
    cases = {name: case for name, case in _list_cases().items() if name.startswith(tuple(arguments.prefixes))}
    if not cases:
        parser.error(f"No case starts with one of {arguments.prefixes}. The cases are {list(_list_cases())}.")
    arguments.directory.mkdir(parents=True, exist_ok=True)
    different_count = 0
    for name, case in cases.items():
        with tempfile.TemporaryDirectory(prefix="gtx-golden-") as temporary_directory:
            actual = case(Path(temporary_directory))
        path = arguments.directory / f"{name}.txt"
        if arguments.action == "record":
            path.write_text(actual)
            print(f"{name}: recorded", flush=True)
            continue
        differences = list(difflib.unified_diff(path.read_text().splitlines(), actual.splitlines(), n=0, lineterm=""))
        different_count += bool(differences)
        print(f"{name}: {'DIFFERENT' if differences else 'equal'}", *differences[2:22], sep="\n", flush=True)
    sys.exit(different_count > 0)


if __name__ == "__main__":
    main()
