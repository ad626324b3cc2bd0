"""Small datasets with a known cause, and a shortcut to prepare their splits."""

import numpy as np

import hub_datasets
from gtx_eval.tasks import get_modality_adapter
from hub_datasets.errors import InvalidInputError


def make_spotted_images(count, side=48):
    """Return gray images, labels and masks. Every second image has a red square."""
    rng = np.random.default_rng(0)
    images = rng.integers(90, 110, (count, side, side, 3), np.uint8)
    masks = np.zeros((count, side, side), bool)
    for image, mask in zip(images[::2], masks[::2], strict=True):
        top, left = rng.integers(side - 12, size=2)
        mask[top : top + 12, left : left + 12] = True
        image[mask] = 255, 0, 0
    return images, masks.any((1, 2)).astype(int), masks


def make_keyword_texts(max_length):
    """Return 40 texts of random words, and the span of the one keyword in each: "bad" or "good", alternately."""
    rng = np.random.default_rng(0)
    texts = []
    spans = []
    for keyword in ["bad", "good"] * 20:
        prefix = " ".join(rng.choice(["the", "end", "of", "it"], rng.integers(max_length // 2, max_length)))
        texts.append(f"{prefix} {keyword} of it")
        spans.append([(len(prefix) + 1, len(prefix) + 1 + len(keyword))])
    return texts, spans


def prepare_test_split(name, data_directory, input_config, *, has_train=True):
    """Prepare a config's test split. Without `has_train`, asking for its training split raises."""
    manifest = hub_datasets.read_manifest(name, data_directory)
    datasets = hub_datasets.load(name, data_directory)
    prepare_split = get_modality_adapter(manifest.config.modality).prepare_split
    train = prepare_split(datasets["train"], manifest, input_config, None)

    def get_train():
        if not has_train:
            raise InvalidInputError(f"{name} has no train split")
        return train

    return prepare_split(datasets["test"], manifest, input_config, get_train)
