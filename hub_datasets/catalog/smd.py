"""The Server Machine Dataset."""

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_REPOSITORY_URL = "https://raw.githubusercontent.com/NetManAIOps/OmniAnomaly/7fb0e0acf89ea49908896bcc9f9e80fcfff6baf4"
SMD_DIRECTORIES = ("train", "test", "test_label", "interpretation_label")
_MACHINE_COUNTS = {1: 8, 2: 9, 3: 11}  # by group number
_MACHINES = [f"machine-{group}-{number}" for group, count in _MACHINE_COUNTS.items() for number in range(1, count + 1)]

CONFIGS = (
    Config(
        name="smd",
        modality="series",
        task="detection",
        title="Server Machine Dataset",
        description="38 load and traffic measures a minute from 28 servers, with the measures behind each incident.",
        licence="mit",
        redistributable=True,
        credit="Su, Zhao, Niu, Liu, Sun and Pei, and the domain experts who labelled the anomalies.",
        citation="Su et al., Robust Anomaly Detection for Multivariate Time Series through Stochastic Recurrent "
        "Neural Network, KDD 2019.",
        homepage="https://github.com/NetManAIOps/OmniAnomaly",
        masks="Domain experts listed the dimensions that contribute to each anomaly.",
        limits=(
            "The publisher gives no timestamps and no feature names.",
            "The publisher's training rows have no labels, and count as normal.",
        ),
        reader="smd",
        sources=tuple(
            make_download(f"{_REPOSITORY_URL}/ServerMachineDataset", f"{directory}/{machine}.txt")
            for directory in SMD_DIRECTORIES
            for machine in _MACHINES
        ),
        access="Pass the repository's ServerMachineDataset directory.",
        expected={"rows": 1_416_825, "positives": 29_444, "unannotated": 43},
    ),
)
