"""Complete studies of `gtx shift`, on data small enough for a test."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import Saliency
from safetensors.numpy import load_file
from torch import nn

import conversion
import gtx_eval
import hub_datasets
from conversion.add import add_grids, add_images, add_series
from gtx_eval.bench.training.algorithms import ALGORITHMS
from gtx_eval.models.resnet import RESNET_18
from tests.small_runs import get_cache_mtimes

SMALL_SIZES = {"train_steps": 3, "judged": 12, "samples": 4, "inserted": 2, "pairs": 4, "steps": 2, "progress": False}
DOMAINS = np.array(["a", "b", "<b>$\\c"]).repeat(10)
IS_HELD_OUT = DOMAINS == "a"
REFERENCE = [1, -1]


def write_grids(directory, held_out_scale=1.0, **options):
    generator = np.random.default_rng(0)
    x = generator.normal(5, 2, (30, 2, 4, 4)) * np.where(IS_HELD_OUT, held_out_scale, 1)[:, None, None, None]
    valid = generator.random((30, 4, 4)) < 0.8
    valid[-1] = False
    add_grids("own", x, x[:, 0] - x[:, 1], valid=valid, domain=DOMAINS, reference=REFERENCE, out=directory, **options)
    return {"model": "unet_narrow"}


def write_series(directory, held_out_scale=1.0):
    domains = DOMAINS.repeat(20)
    rows = np.arange(600)
    masks = np.column_stack([rows % 20 > 14, rows < 0])
    x = np.random.default_rng(0).normal(5, 2, (600, 2)) + 9 * masks
    x *= np.where(domains == "a", held_out_scale, 1)[:, None]
    add_series("own", x, label=masks.any(1), masks=masks, domain=domains, group=rows // 20, out=directory)
    return {"window": 4, "reference": REFERENCE}


def write_images(directory, held_out_scale=1.0, has_masks=True):
    pixels = np.random.default_rng(0).random((30, 32, 32, 3))
    pixels /= np.where(IS_HELD_OUT, held_out_scale, 1)[:, None, None, None]
    masks = np.broadcast_to(np.arange(32) < 9, (30, 32, 32)) if has_masks else None
    add_images("own", pixels, np.arange(30) % 2, masks, domain=DOMAINS, task="classification", out=directory)
    return {"model": "resnet18_early", "image_size": 32, "hyperparameters": {"batch_size": 2}}


WRITERS = {"grid": write_grids, "series": write_series, "image": write_images}


def run_study(directory, **options):
    return gtx_eval.shift("own", data=directory, out=directory / "out", **SMALL_SIZES | {"held_out": "a"} | options)


def get_value(table, **columns):
    (value,) = table.loc[(table[list(columns)] == pd.Series(columns)).all(axis=1), "value"]
    return value


def build_linear_model(input_shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(input_shape)), 2))


@pytest.fixture(scope="module", params=WRITERS)
def study(request, tmp_path_factory, pretrained):
    if request.param == "image":
        pretrained(RESNET_18)
    directory = tmp_path_factory.mktemp("é shift")
    return run_study(directory, **WRITERS[request.param](directory))


def test_shift_reports_every_metric_of_every_algorithm_on_both_distributions(study):
    modality = study.record.dataset.modality
    modality_metrics = {
        "grid": {"rmse", "sc"},
        "series": {"accuracy", "detection_auroc", "sc", "f1"},
        "image": {"accuracy", "f1"},
    }
    expected_algorithms = {"erm", "groupdro", "irm", "mixup", "dre"} | ({"cgc"} if modality == "image" else set())
    assert not study.failures
    assert set(study.results["algorithm"]) == expected_algorithms
    assert not study.results.duplicated(["algorithm", "held_out", "distribution", "metric"]).any()
    assert np.isfinite(study.results["value"]).all()
    for _, rows in study.results.groupby(["algorithm", "distribution"]):
        assert modality_metrics[modality] | {"iauc", "iauc_random", "dec", "dec_relative"} <= set(rows["metric"])
    assert get_value(study.results, algorithm="erm", distribution="ood", metric="dec_relative") == pytest.approx(1)
    id_value = get_value(study.results, algorithm="dre", distribution="id", metric="iauc")
    ood_value = get_value(study.results, algorithm="dre", distribution="ood", metric="iauc")
    gap = get_value(study.summary, algorithm="dre", distribution="gap", metric="iauc")
    assert gap == pytest.approx(id_value - ood_value)
    assert (study.folder / "report.html").read_text().count("data:image/webp") == 2


@pytest.mark.usefixtures("no_report")
def test_shift_training_does_not_depend_on_held_out_domain(study, tmp_path):
    """Scaling the domain changes its stored statistics, and neither a weight nor a number in distribution."""
    options = WRITERS[study.record.dataset.modality](tmp_path, held_out_scale=4)
    scaled = run_study(tmp_path, algorithms="dre", **options)
    assert scaled.record.models[0].digest == study.record.models[-1].digest
    for metric in ("iauc", "dec"):
        row = {"algorithm": "dre", "distribution": "id", "metric": metric}
        assert get_value(scaled.results, **row) == get_value(study.results, **row)
    # The held-out samples are on the training domains' scale, so the change shows in them.
    assert (scaled.samples().inputs(np.arange(5)) - study.samples().inputs(np.arange(5))).abs().mean() > 0.5
    assert set(study.samples().table["domain"]) == {"a"}
    assert not set(study.samples("train").table["group"]) & set(study.samples("id").table["group"])


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("modality", ["series", "image"])
def test_mask_guided_depends_only_on_masks_of_training_split(modality, tmp_path, monkeypatch, pretrained):
    """Inverting the training masks changes the weights. Inverting the validation and held-out masks does not."""
    if modality == "image":
        pretrained(RESNET_18)
    options = WRITERS[modality](tmp_path) | SMALL_SIZES | {"algorithms": "mask_guided", "held_out": "a"}
    original = gtx_eval.shift("own", data=tmp_path, out=tmp_path / "original", **options)
    sample_set_type = type(original.samples("train").samples)
    get_ground_truth = sample_set_type.get_ground_truth
    training_ids = set(original.samples("train").table["id"])

    def compute_digest_with_inverted_masks(inverts_training_masks):
        def get_inverted_ground_truth(samples, indices):
            ground_truth = get_ground_truth(samples, indices)
            is_inverted = samples.table["id"].iloc[indices].isin(training_ids) == inverts_training_masks
            return ground_truth | {"masks": np.array(ground_truth["masks"]) ^ is_inverted.to_numpy()[:, None, None]}

        monkeypatch.setattr(sample_set_type, "get_ground_truth", get_inverted_ground_truth)
        inverted = gtx_eval.shift("own", data=tmp_path, out=tmp_path / str(inverts_training_masks), **options)
        return inverted.record.models[0].digest

    assert compute_digest_with_inverted_masks(inverts_training_masks=False) == original.record.models[0].digest
    assert compute_digest_with_inverted_masks(inverts_training_masks=True) != original.record.models[0].digest
    assert any(note.startswith("mask_guided trains on the mask score") for note in original.record.notes)


def test_shift_matches_public_metric_functions(study):
    modality = study.record.dataset.modality
    model = study.model("erm")
    split = study.samples("ood")
    samples = split.samples
    indices = pd.Index(split.table["id"]).get_indexer(study.record.held_out["a"].sample_ids["ood"])
    inputs = split.inputs(indices).requires_grad_()
    actual = study.results.query("algorithm == 'erm' and distribution == 'ood'").set_index("metric")["value"]
    all_indices = np.arange(10)
    if modality == "image":
        head_weights = model.head.weight[samples.get_labels(indices)]
        maps = torch.einsum("nkhw,nk->nhw", model.backbone(inputs)[-1], head_weights).relu()
        assert gtx_eval.iauc(model, inputs[:2], maps[:2]).mean() == pytest.approx(actual["iauc"], abs=1e-4)
        assert gtx_eval.score(maps, **samples.get_ground_truth(indices))["f1"] == pytest.approx(actual["f1"], abs=1e-3)
        is_correct = model(split.inputs(all_indices)).argmax(1).numpy() == samples.get_labels(all_indices)
        assert is_correct.mean() == actual["accuracy"]
    elif modality == "series":
        gradients = torch.autograd.grad(model(inputs)[:, 1].sum(), inputs)[0].numpy()
        assert gtx_eval.score(gradients, **samples.get_ground_truth(indices))["auroc"] == pytest.approx(actual["auroc"])
        standardised = gradients * split.get_statistics(indices).std
        assert gtx_eval.sc(standardised, REFERENCE, channel_axis=-1) == pytest.approx(actual["sc"], abs=1e-5)
    else:
        valid = torch.tensor(samples.get_valid_cells(indices))
        total = sum(cells[is_valid].mean() for cells, is_valid in zip(model(inputs), valid, strict=True))
        gradients = torch.autograd.grad(total, inputs)[0]
        assert gtx_eval.sc(gradients, REFERENCE, valid) == pytest.approx(actual["sc"], abs=1e-5)
        training_arrays = split.train.samples.arrays
        training_targets = training_arrays.y[training_arrays.valid]
        predictions = model(split.inputs(all_indices)).numpy() * training_targets.std() + training_targets.mean()
        errors = (predictions - samples.arrays.y)[samples.arrays.valid]
        assert np.sqrt(np.square(errors).mean()) == pytest.approx(actual["rmse"], rel=1e-5)


@pytest.mark.usefixtures("no_report")
def test_shift_gives_stored_and_raw_series_the_same_inputs(demo_data, tmp_path):
    conversion.convert("demo", out=tmp_path, raw=True)
    options = SMALL_SIZES | {"algorithms": "erm", "window": 4, "held_out": "north"}
    stored = gtx_eval.shift("demo", data=demo_data, out=tmp_path / "stored", **options)
    raw = gtx_eval.shift("demo_raw", data=tmp_path, out=tmp_path / "raw", **options)
    indices = np.arange(0, 9000, 100)
    torch.testing.assert_close(stored.samples().inputs(indices), raw.samples().inputs(indices), atol=1e-4, rtol=0)


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("held_out", ["a", "c"])
def test_shift_completes_when_domain_has_no_training_rows(tmp_path, held_out):
    rows = np.arange(820)
    masks = np.column_stack([rows % 20 > 14, rows < 0])
    x = np.random.default_rng(0).normal(5, 2, (820, 2)) + 9 * masks
    domains = np.repeat(["a", "b", "c"], [400, 400, 20])
    add_series("own", x, label=masks.any(1), masks=masks, domain=domains, group=rows // 20, out=tmp_path)
    assert "c" not in hub_datasets.read_manifest("own", tmp_path).scaling
    study = run_study(tmp_path, held_out=held_out, algorithms="erm", window=4)
    assert not study.failures
    assert "detection_auroc" in set(study.results["metric"])
    # The held-out rows are ordered by their stored split.
    readings = np.sort(study.samples().samples.readings, axis=0)
    np.testing.assert_allclose(readings, np.sort(x[domains == held_out], axis=0), rtol=1e-5, atol=1e-5)


def test_shift_measures_other_methods_on_images_without_masks(tmp_path, pretrained):
    pretrained(RESNET_18)
    methods = ["grad", "intg", "gradient_shap"]
    study = run_study(tmp_path, algorithms="dre_released", methods=methods, **write_images(tmp_path, has_masks=False))
    assert not study.failures
    assert set(study.results.query("metric == 'dec'")["method"]) == set(methods)
    assert "f1" not in set(study.results["metric"])
    assert "no mask metrics" in study.record.notes[0]


def test_shift_takes_any_method_and_user_model(tmp_path):
    def sum_over_time(model, inputs, target):
        return Saliency(model).attribute(inputs, target).sum(1)

    methods = ["grad", "shap", "lime", "contrast", Saliency, sum_over_time]
    options = write_series(tmp_path) | {"algorithms": ["erm", "dre"], "model": build_linear_model}
    study = run_study(tmp_path, methods=methods, **options)
    assert not study.failures
    values = study.results.query("algorithm == 'erm' and distribution == 'ood'").set_index(["method", "metric"])[
        "value"
    ]
    assert values["Saliency", "auroc"] == values["grad", "auroc"]
    assert values["shap", "unconverged_fraction"] == 0
    assert np.isfinite(values[:, "iauc"]).sum() == len(methods)
    with pytest.raises(ValueError, match="holds no code"):
        gtx_eval.load_shift(study.folder).model("dre")
    reopened = gtx_eval.load_shift(study.folder, model=build_linear_model)
    assert torch.equal(reopened.model("dre")[1].weight, study.model("dre")[1].weight)


@pytest.mark.usefixtures("no_report")
def test_shift_rejects_only_named_algorithm_that_user_model_cannot_train(tmp_path):
    options = write_images(tmp_path) | {"model": build_linear_model, "methods": "grad"}
    with pytest.raises(ValueError, match="dre cannot train build_linear_model"):
        run_study(tmp_path, algorithms="dre", **options)
    study = run_study(tmp_path, **options)
    assert not study.failures
    assert study.record.algorithms == ["erm", "groupdro", "irm", "mixup"]


@pytest.mark.usefixtures("no_report")
def test_shift_merges_methods_and_archives_other_algorithms(tmp_path):
    options = write_series(tmp_path)
    run_study(tmp_path, algorithms="erm", methods="grad", **options)
    merged = run_study(tmp_path, algorithms="erm", methods="intg", **options)
    assert set(merged.results["method"]) == {"model", "grad", "intg"}
    assert not (merged.folder / "previous").exists()
    run_study(tmp_path, algorithms="mixup", **options)
    pd.testing.assert_frame_equal(gtx_eval.load_shift(merged.folder / "previous/1").results, merged.results)


@pytest.mark.usefixtures("no_report")
def test_shift_search_keeps_lowest_validation_loss_and_resumes(tmp_path):
    options = write_series(tmp_path) | {"algorithms": "irm", "search": 3}
    study = run_study(tmp_path, **options)
    mtimes = get_cache_mtimes(study.folder)
    losses = [load_file(path)["validation loss"].item() for path in study.folder.glob("checkpoints/*")]
    assert len(set(losses)) == 3
    assert study.record.models[0].validation_loss == min(losses)
    checkpoint = study.folder / "checkpoints" / study.record.models[0].checkpoint_name
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    pd.testing.assert_frame_equal(run_study(tmp_path, **options).results, study.results, check_exact=True)
    assert [name for name, mtime in get_cache_mtimes(study.folder).items() if mtime != mtimes[name]] == [
        checkpoint.name
    ]


def test_shift_keeps_other_algorithms_when_one_diverges(tmp_path, monkeypatch):
    erm = ALGORITHMS["erm"]
    diverging = replace(erm, compute_loss=lambda state, batch: erm.compute_loss(state, batch) * np.nan)
    monkeypatch.setitem(ALGORITHMS, "mixup", diverging)
    options = write_series(tmp_path)
    study = run_study(tmp_path, algorithms=["erm", "mixup"], **options)
    assert "diverged" in study.failures["mixup without a: training"]
    assert set(study.results["algorithm"]) == {"erm"}
    assert run_study(tmp_path, algorithms="mixup", **options).results.empty


@pytest.mark.usefixtures("no_report")
def test_shift_does_not_train_on_group_that_reaches_held_out_domain(tmp_path):
    study = run_study(tmp_path, algorithms="erm", **write_grids(tmp_path, group=[*range(10), 0, *range(11, 30)]))
    assert "0" not in {*study.samples("train").table["group"], *study.samples("id").table["group"]}
    assert "share a group with a" in study.record.notes[0]


def test_cli_shift_holds_out_each_domain(gtx, tmp_path):
    write_series(tmp_path / "gtx")
    sizes = ["--train-steps", 2, "--window", 4, "--samples", 4, "--inserted", 2, "--pairs", 4]
    choices = ["--algorithm", "erm", "--algorithm", "dre", "--set", "dre_lambda=3", "--reference", "1,-1"]
    process = gtx("shift", "own", *sizes, *choices, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert "mean over 3 held-out domains" in process.stdout
    study = gtx_eval.load_shift(tmp_path / "runs/own-shift")
    assert set(study.results["held_out"]) == set(DOMAINS)
    assert json.loads((study.folder / "run.json").read_text())["models"][1]["hyperparameters"]["dre_lambda"] == 3
    values = study.results.query("algorithm == 'dre' and distribution == 'ood' and metric == 'sc'")["value"]
    assert get_value(study.summary, algorithm="dre", distribution="ood", metric="sc") == pytest.approx(values.mean())
    assert "<b>$" not in (study.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithms": "cgc"}, "algorithms: expected one of erm.* got 'cgc'"),
        ({"algorithms": "mask_guided"}, "mask_guided trains on masks, but config 'own' has none"),
        ({"hyperparameters": {"mask_fraction": 1.5}}, r"mask_fraction must be a number in \[1e-06, 1\]"),
        ({"held_out": "z"}, "held_out: expected one of .* got 'z'"),
        ({"methods": "grad_cam"}, "grad_cam does not apply to grid data"),
        ({"methods": "contrast"}, "contrast does not apply to grid data"),
        ({"model": "lstm"}, "unet, unet_narrow"),
        ({"preset": "slow"}, "preset must be"),
        ({"search": 0}, "search must be at least 1"),
        ({"reference": [1, 2, 3]}, "2 finite numbers"),
        ({"hyperparameters": {"rate": 1}}, "unknown hyperparameter"),
        ({"hyperparameters": {"batch_size": 1}}, r"an integer in \[2, inf\)"),
        ({"hyperparameters": {"dre_lambda": 2}, "algorithms": "erm"}, "no effect"),
    ],
)
def test_shift_rejects_invalid_option_before_creating_directory(tmp_path, options, message):
    write_grids(tmp_path)
    with pytest.raises(ValueError, match=message):
        run_study(tmp_path, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("domain", "message"), [(None, "one domain"), (["a", "b"] * 5, "three domains")])
def test_shift_rejects_too_few_domains(tmp_path, domain, message):
    x = np.random.default_rng(0).random((10, 1, 2, 2))
    add_grids("own", x, np.ones((10, 2, 2)), domain=domain, out=tmp_path)
    with pytest.raises(ValueError, match=message):
        run_study(tmp_path, algorithms="dre")
