"""Image classification configs with several domains, for distribution shift."""

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_LILA_URL = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"

_TERRA = Config(
    name="terra",
    modality="image",
    task="classification",
    title="Terra Incognita",
    description="Camera-trap photographs of Caltech Camera Traps (CCT20): DomainBed's four locations and ten classes.",
    licence="cdla-permissive-1.0",
    redistributable=True,
    credit="Sara Beery, Grant Van Horn and Pietro Perona. Photographs by Justin Brown (NPS) and Erin Boydston (USGS), "
    "hosted by LILA BC. Changed: a subset is kept, and its boxes are drawn as masks.",
    citation="Beery, Van Horn and Perona, Recognition in Terra Incognita, ECCV 2018.",
    homepage="https://lila.science/datasets/caltech-camera-traps",
    masks="The union of the publishers' boxes around the labelled species, rescaled to the image.",
    limits=(
        "A box also covers background.",
        "The class `empty`, and animals that were not boxed, have no mask.",
        "An image of two species is a row for each.",
        "Frames carry a printed banner with the time.",
    ),
    links={"Licence": "https://cdla.dev/permissive-1-0/"},
    reader="terra",
    sources=(
        make_download(_LILA_URL, "eccv_18_annotations.tar.gz"),
        make_download(_LILA_URL, "eccv_18_all_images_sm.tar.gz"),
    ),
    access="Pass a directory with eccv_18_annotations.tar.gz and eccv_18_all_images_sm.tar.gz (6.5 GB), packed or not, "
    "or DomainBed's terra_incognita directory.",
    expected={"rows": 24_788, "unannotated": 24_788 - 19_749},
)

_VLCS = Config(
    name="vlcs",
    modality="image",
    task="classification",
    title="VLCS",
    description="Photographs of five classes from VOC2007, LabelMe, Caltech101 and SUN09, as DomainBed has them.",
    credit="Chen Fang, Ye Xu and Daniel Rockmore, from the photographs and labels of the four collections.",
    citation="Fang, Xu and Rockmore, Unbiased Metric Learning, ICCV 2013.",
    homepage="https://github.com/facebookresearch/DomainBed",
    limits=("The compilation states no licence.",),
    reader="vlcs",
    access="Get VLCS.tar.gz with DomainBed's download script, and pass it or its directory of <domain>/<class>/*.jpg.",
    expected={"rows": 10_729},
)

CONFIGS = (_TERRA, _VLCS)
