"""The readers of the built-in datasets, by the name in `Config.reader`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from conversion.parsed import Parsed
from conversion.sources.asd import read_asd
from conversion.sources.demo import read_demo
from conversion.sources.demo_shift import read_demo_grids, read_demo_shortcut
from conversion.sources.esnli import read_esnli
from conversion.sources.hatexplain import read_hatexplain
from conversion.sources.ksdd import read_ksdd
from conversion.sources.molecules import read_molecules
from conversion.sources.mvtec import read_mvtec
from conversion.sources.oxford_pets import read_oxford_pets
from conversion.sources.plants.reader import read_plant
from conversion.sources.smd import read_smd
from conversion.sources.squad import read_cuad, read_squad, read_xquad
from conversion.sources.terra import read_terra
from conversion.sources.vlcs import read_vlcs
from hub_datasets.catalog import Config

# The arguments are the config, the source file or directory, and a temporary directory.
type Reader = Callable[[Config, Path, Path], Sequence[Parsed]]

# Every conversion imports every reader, so a reader imports an expensive library with `lazy import`.
READERS: dict[str, Reader] = {
    "asd": read_asd,
    "cuad": read_cuad,
    "demo": read_demo,
    "demo_grids": read_demo_grids,
    "demo_shortcut": read_demo_shortcut,
    "esnli": read_esnli,
    "hatexplain": read_hatexplain,
    "ksdd": read_ksdd,
    "molecules": read_molecules,
    "mvtec": read_mvtec,
    "oxford_pets": read_oxford_pets,
    "plants": read_plant,
    "smd": read_smd,
    "squad": read_squad,
    "terra": read_terra,
    "vlcs": read_vlcs,
    "xquad": read_xquad,
}
