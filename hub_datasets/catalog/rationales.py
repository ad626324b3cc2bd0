"""Text classification configs, whose masks are the words that annotators marked as the reason for their label."""

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_HATEXPLAIN_URL = "https://raw.githubusercontent.com/hate-alert/HateXplain/01d742279dac941981f53806154481c0e15ee686"
_ESNLI_URL = "https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/7b585a3f077fdea899780eb0473940522ae44a2e"
_RATIONALE_LIMIT = "A mask shows what convinced people. A model can be right for other reasons."

CONFIGS = (
    Config(
        name="hatexplain",
        modality="text",
        task="classification",
        title="HateXplain",
        description="Posts from Gab and Twitter, labelled as hate speech, offensive or normal. "
        "Warning: many contain slurs and threats.",
        licence="mit",
        redistributable=True,
        credit="Mathew, Saha, Yimam, Biemann, Goyal and Mukherjee, and the crowd workers who labelled the posts and "
        "marked their reasons.",
        citation="Mathew et al., HateXplain: A Benchmark Dataset for Explainable Hate Speech Detection, AAAI 2021.",
        homepage="https://github.com/hate-alert/HateXplain",
        masks="The tokens that at least half of a post's two or three rationales mark. Each rationale is an "
        "alternative. The label is the majority of three crowd workers.",
        limits=(
            "The licence is that of the publisher's repository; the data has no statement of its own.",
            _RATIONALE_LIMIT,
            "Normal posts have no rationales, so their masks are unknown.",
            "With two rationales the mask is their union, and about one mask in ten covers the whole post.",
            "The text is the publisher's lower-case tokens, joined by spaces.",
        ),
        reader="hatexplain",
        sources=tuple(
            make_download(f"{_HATEXPLAIN_URL}/Data", name) for name in ("dataset.json", "post_id_divisions.json")
        ),
        access="Pass the repository, or a directory with dataset.json and post_id_divisions.json.",
        expected={"rows": 19_229},
        has_offensive_content=True,
    ),
    Config(
        name="esnli",
        modality="text",
        task="classification",
        title="e-SNLI",
        description="A premise and a hypothesis, on two lines, labelled as entailment, neutral or contradiction.",
        licence="cc-by-sa-4.0",
        redistributable=True,
        credit="Camburu, Rocktäschel, Lukasiewicz and Blunsom, and the crowd workers who marked the words; on SNLI by "
        "Bowman, Angeli, Potts and Manning and their crowd workers.",
        citation="Camburu et al., e-SNLI: Natural Language Inference with Natural Language Explanations, NeurIPS 2018.",
        homepage="https://github.com/OanaMariaCamburu/e-SNLI",
        masks="The words of both sentences that two of three crowd workers marked. Each worker's marks are an "
        "alternative. The publisher's training pairs have one worker.",
        limits=(
            "The sentences have SNLI's licence. The marks alone are under the MIT licence.",
            _RATIONALE_LIMIT,
            "Workers could not mark the premise of a neutral pair, and a mark includes the word's punctuation.",
            "The publisher's splits share some photographs, which the premises describe.",
            "Public inference models were trained on the publisher's training pairs.",
        ),
        reader="esnli",
        sources=tuple(
            make_download(f"{_ESNLI_URL}/dataset", f"esnli_{part}.csv")
            for part in ("train_1", "train_2", "dev", "test")
        ),
        access="Pass the repository, or a directory with any of esnli_train_1.csv, esnli_train_2.csv, esnli_dev.csv "
        "and esnli_test.csv.",
        expected={"rows": 569_033},
    ),
)
