"""The Kolektor Surface-Defect Dataset."""

from hub_datasets.catalog.checksums import get_checksum
from hub_datasets.catalog.config import Config, Download

_ARCHIVE_URL = "https://go.vicos.si/kolektorsdd"

CONFIGS = (
    Config(
        name="ksdd",
        modality="image",
        task="detection",
        title="KolektorSDD",
        description="Grey photographs of the surfaces of 50 electrical commutators, with every crack outlined.",
        licence="cc-by-nc-sa-4.0",
        redistributable=True,
        credit="Domen Tabernik, Samo Šela, Jure Skvarč and Danijel Skočaj, and Kolektor Group, which supplied and "
        "annotated the images.",
        citation="Tabernik et al., Segmentation-Based Deep-Learning Approach for Surface-Defect Detection, Journal of "
        "Intelligent Manufacturing, 2019.",
        homepage="https://www.vicos.si/resources/kolektorsdd/",
        masks="The publisher's fine annotations: every pixel that is not black. An image with no such pixel is a "
        "negative.",
        limits=(
            "Not for commercial use.",
            "Cracks are thin and the images are 2.5 times as high as wide, so resizing to a small square erases them.",
            "Published figures use three-fold cross-validation. The archive has no split, so `source_split` is null.",
            "The reader was tested on a third party's copy, which was not compared with the publisher's archive.",
        ),
        reader="ksdd",
        sources=(Download(_ARCHIVE_URL, "KolektorSDD.zip", get_checksum(_ARCHIVE_URL)),),
        access="Pass KolektorSDD.zip, or the directory that holds kos01 to kos50.",
        expected={"rows": 399, "positives": 52},
    ),
)
