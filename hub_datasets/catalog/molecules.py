"""Molecule classification tasks, whose masks are substructures."""

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_HOMEPAGE = "https://github.com/google-research/graph-attribution"
_REPOSITORY_URL = (
    "https://raw.githubusercontent.com/google-research/graph-attribution/03e7495379df26a21395b25c6a14d92dc27fc3b0"
)


def _make_config(name: str, rule: str, **expected: int) -> Config:
    file_names = ("x_true.npz", "y_true.npz", "true_raw_attribution_datadicts.npz", f"{name}_traintest_indices.npz")
    return Config(
        name=name,
        modality="graph",
        task="detection",
        title=f"Graph attribution, {name}",
        description=f"Real molecules from ZINC12. A molecule is positive when it {rule}.",
        licence="apache-2.0",
        redistributable=True,
        credit="Benjamin Sanchez-Lengeling and colleagues, on tasks by Kevin McCloskey and colleagues. The molecules "
        "are a static subset of ZINC12 (https://zinc.docking.org/), which those authors distribute with John Irwin's "
        "permission; current purchasing information is at https://zinc15.docking.org.",
        citation="Sanchez-Lengeling et al., Evaluating Attribution for Graph Neural Networks, NeurIPS 2020.",
        homepage=_HOMEPAGE,
        masks="A substructure rule made the labels and masks; no person marked them. The mask is the union of all "
        "matches, and each single match is an alternative.",
        limits=("Some molecules occur more than once.", "The publisher states no separate licence for ZINC."),
        reader="molecules",
        sources=tuple(make_download(f"{_REPOSITORY_URL}/data/{name}", file_name) for file_name in file_names),
        access=f"Pass the repository's data/{name} directory.",
        expected=expected,
    )


CONFIGS = (
    _make_config("benzene", "has a benzene ring", rows=12_000, positives=6_001),
    _make_config("logic7", "has a fluorine and a carbonyl group", rows=4_326, positives=375),
    _make_config("logic8", "meets the publisher's eighth rule on fragments"),
    _make_config("logic10", "meets the publisher's tenth rule on fragments"),
)
