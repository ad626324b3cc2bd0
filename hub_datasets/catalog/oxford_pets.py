"""The Oxford-IIIT Pet dataset."""

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_HOMEPAGE = "https://www.robots.ox.ac.uk/~vgg/data/pets/"

CONFIGS = (
    Config(
        name="oxford_pets",
        modality="image",
        task="classification",
        title="Oxford-IIIT Pet",
        description="Photographs of 37 breeds of cats and dogs, with each animal outlined.",
        licence="cc-by-sa-4.0",
        redistributable=True,
        credit="Omkar Parkhi, Andrea Vedaldi, Andrew Zisserman and C. V. Jawahar, and those who drew the trimaps. "
        "Copyright remains with the owners of the images.",
        citation="Parkhi et al., Cats and Dogs, CVPR 2012.",
        homepage=_HOMEPAGE,
        masks="The foreground of the publisher's trimaps (value 1), without the unclassified border (value 3).",
        limits=(
            "The licence is that of the publisher's page. The older README in the archive says research purposes only.",
            "A mask outlines the animal, not what tells breeds apart, and the animal is usually in the centre.",
            "The mask of an image whose trimap has no foreground is unknown.",
            "ImageNet has most of these breeds, so a pretrained backbone has already learned them.",
            "The reader was tested on third parties' copies, which were not compared with the publisher's archives.",
        ),
        reader="oxford_pets",
        sources=tuple(make_download(f"{_HOMEPAGE}data", name) for name in ("images.tar.gz", "annotations.tar.gz")),
        access="Pass a directory with images.tar.gz and annotations.tar.gz (about 800 MB), packed or not.",
        expected={"rows": 7_349},
    ),
)
