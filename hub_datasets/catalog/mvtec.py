"""MVTec AD: one config per category, and the collection that joins them."""

from dataclasses import replace

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_MVTEC_URL = "https://mvtec-datasets.com/datasets/mvtec_anomaly_detection"
# The published numbers of images and of defective images.
_CATEGORY_COUNTS = {
    "bottle": (292, 63),
    "cable": (374, 92),
    "capsule": (351, 109),
    "carpet": (397, 89),
    "grid": (342, 57),
    "hazelnut": (501, 70),
    "leather": (369, 92),
    "metal_nut": (335, 93),
    "pill": (434, 141),
    "screw": (480, 119),
    "tile": (347, 84),
    "toothbrush": (102, 30),
    "transistor": (313, 40),
    "wood": (326, 60),
    "zipper": (391, 119),
}

_MVTEC = Config(
    name="mvtec",
    modality="image",
    task="detection",
    title="MVTec AD",
    description="Photographs of industrial objects and textures, with every defect outlined.",
    licence="cc-by-nc-sa-4.0",
    redistributable=True,
    credit="Paul Bergmann, Michael Fauser, David Sattlegger and Carsten Steger. Copyright 2019 MVTec Software GmbH.",
    citation="Bergmann et al., MVTec AD: A Comprehensive Real-World Dataset for Unsupervised Anomaly Detection, "
    "CVPR 2019.",
    homepage="https://www.mvtec.com/research-teaching/datasets/mvtec-ad",
    masks="The publishers drew and reviewed the pixels of each defect.",
    limits=(
        "Not for commercial use.",
        "Published figures use the publisher's split, which is `source_split`.",
        "A mask can cover background where a part is missing.",
    ),
    reader="mvtec",
    sources=(make_download(_MVTEC_URL, "mvtec_anomaly_detection.tar.xz"),),
    access="Pass mvtec_anomaly_detection.tar.xz (about 5 GB), the unpacked directory, or one category's directory.",
    expected={"rows": 5_354, "positives": 1_258},
)

CONFIGS = (
    _MVTEC,
    *(
        replace(
            _MVTEC,
            name=f"mvtec_{category}",
            title=f"MVTec AD, {category.replace('_', ' ')}",
            expected={"rows": image_count, "positives": defective_count},
            collection="mvtec",
        )
        for category, (image_count, defective_count) in _CATEGORY_COUNTS.items()
    ),
)
