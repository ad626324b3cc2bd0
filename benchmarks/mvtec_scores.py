"""Score anomaly maps on MVTec AD as the literature does: `python -m benchmarks.mvtec_scores CONFIG...`.

Each config is one category. The maps are fitted on the publisher's training images, and all of the publisher's test
images, normal ones included, are scored at the resolution of their masks.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import gtx_eval
import hub_datasets
from gtx_eval.tasks import FloatArray, InputConfig, split_into_batches
from gtx_eval.tasks.image import ImageSplit
from gtx_eval.tasks.image_baselines import compute_patch_distance

_METRICS = ("auroc", "average_precision", "aupro", "aupimo", "sample_average_precision")


def _prepare_test_split(name: str, arguments: argparse.Namespace) -> ImageSplit:
    manifest = hub_datasets.read_manifest(name, arguments.data)
    datasets = hub_datasets.load(name, arguments.data, splits="source")
    input_config = InputConfig(image_size=arguments.image_size, keep_aspect_ratio=True)
    train = ImageSplit(datasets["train"], manifest, input_config, None)
    return ImageSplit(datasets["test"], manifest, input_config, lambda: train)


def _compute_fastflow_maps(name: str, split: ImageSplit, arguments: argparse.Namespace) -> list[FloatArray]:
    """Train `fastflow` in a run that explains one sample, and return its own anomaly maps of all samples."""
    run = gtx_eval.run(
        name,
        data=arguments.data,
        out=arguments.out / name,
        preset=arguments.preset,
        splits="source",
        models="fastflow",
        methods=["grad_cam"],
        image_size=arguments.image_size,
        samples=1,
        draws=1,
        judged=2,
        progress=False,
    )
    model = run.model()
    batches = split_into_batches(np.arange(len(split.table)), 4)
    with torch.no_grad():
        return list(torch.cat([model.compute_anomaly_map(split.inputs(batch)) for batch in batches]).numpy())


def main() -> None:
    """Print a Markdown row for each config."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--maps", choices=["patch_distance", "fastflow"], default="patch_distance")
    parser.add_argument("--data", type=Path, default=Path("gtx"))
    parser.add_argument("--out", type=Path, default=Path("runs/mvtec-scores"), help="where fastflow is trained")
    parser.add_argument("--preset", choices=["quick", "paper"], default="quick", help="fastflow's training schedule")
    parser.add_argument("--image-size", type=int, default=256)
    arguments = parser.parse_args()
    gtx_eval.tune_process()
    print("| Config | Maps | Test images | " + " | ".join(_METRICS) + " |")
    for name in arguments.configs:
        split = _prepare_test_split(name, arguments)
        indices = np.arange(len(split.table))
        if arguments.maps == "fastflow":
            maps = _compute_fastflow_maps(name, split, arguments)
        else:
            maps = compute_patch_distance(split, indices)
        scores = gtx_eval.score(maps, **split.samples.get_ground_truth(indices), metrics=_METRICS)
        values = " | ".join(f"{scores[metric]:.3f}" for metric in _METRICS)
        print(f"| {name} | {arguments.maps} | {len(indices)} | {values} |", flush=True)


if __name__ == "__main__":
    main()
