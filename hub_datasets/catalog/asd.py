"""The Application Server Dataset."""

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_DATA_URL = "https://raw.githubusercontent.com/zhhlee/InterFusion/8c85d511c1f070669ba8c5cf097b8fa4a202d15b/data"
_FILE_PATTERNS = (
    "processed/{}_train.pkl",
    "processed/{}_test.pkl",
    "processed/{}_test_label.pkl",
    "interpretation_label/{}.txt",
)
ASD_SERVERS = tuple(f"omi-{number}" for number in range(1, 13))

CONFIGS = (
    Config(
        name="asd",
        modality="series",
        task="detection",
        title="Application Server Dataset",
        description="19 metrics every five minutes from 12 servers, with the metrics behind each incident.",
        licence="mit",
        redistributable=True,
        credit="Li, Zhao, Han, Su, Jiao, Wen and Pei, and the domain experts who labelled the anomalies.",
        citation="Li et al., Multivariate Time Series Anomaly Detection and Interpretation using Hierarchical "
        "Inter-Metric and Temporal Embedding, KDD 2021.",
        homepage="https://github.com/zhhlee/InterFusion",
        masks="Domain experts listed the anomalous metrics of each interval, from incident reports.",
        limits=(
            "The licence is that of the publisher's repository; the data has no statement of its own.",
            "The publisher gives no timestamps and no metric names, and has already scaled the values to 0 to 1.",
            "The publisher's training rows have no labels, and count as normal.",
            "A mask marks half of the metrics on average, so chance is high.",
            "One incident often affects several servers. Events that overlap in time are therefore one group, and "
            "the groups and splits depend on which servers are converted.",
        ),
        reader="asd",
        sources=tuple(
            make_download(_DATA_URL, pattern.format(server)) for server in ASD_SERVERS for pattern in _FILE_PATTERNS
        ),
        access="Pass the repository, or its directory data, which has processed/ and interpretation_label/.",
        expected={"rows": 154_171, "positives": 2_392, "unannotated": 0},
    ),
)
