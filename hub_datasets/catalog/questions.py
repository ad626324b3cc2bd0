"""Extractive question answering configs, whose masks are answer spans."""

from dataclasses import replace

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_SQUAD_URL = "https://raw.githubusercontent.com/rajpurkar/SQuAD-explorer/eee5fdbf62f8613a7812b03419e6b29617b74fd1"
_CUAD_URL = "https://raw.githubusercontent.com/TheAtticusProject/cuad/67faa0e6023b04fcaae6cc09497ab00e5d63a2a2"
_XQUAD_URL = "https://raw.githubusercontent.com/google-deepmind/xquad/7d30520c717524000f0d9d2f9c10a069acd9d285"
_XQUAD_LANGUAGES = ("ar", "de", "el", "en", "es", "hi", "ro", "ru", "th", "tr", "vi", "zh")

_SQUAD = Config(
    name="squad",
    modality="text",
    task="answering",
    title="SQuAD v1.1",
    description="Questions on Wikipedia passages, each answered by a span of its passage.",
    licence="cc-by-sa-4.0",
    redistributable=True,
    credit="Pranav Rajpurkar, Jian Zhang, Konstantin Lopyrev and Percy Liang, their crowd workers, and Wikipedia's "
    "editors.",
    citation="Rajpurkar et al., SQuAD: 100,000+ Questions for Machine Comprehension of Text, EMNLP 2016.",
    homepage="https://rajpurkar.github.io/SQuAD-explorer/",
    masks="Crowd workers marked the answers. The first is the mask, and any that differ are its alternatives.",
    limits=(
        "The mask is the answer, not all the evidence for it.",
        "Public question-answering models were trained on the rows of `train` and `validation`.",
    ),
    reader="squad",
    sources=tuple(make_download(f"{_SQUAD_URL}/dataset", f"{split}-v1.1.json") for split in ("train", "dev")),
    access="Pass a directory with train-v1.1.json and dev-v1.1.json, or one of the two.",
    expected={"rows": 98_169, "positives": 98_169},
)

CONFIGS = (
    _SQUAD,
    replace(
        _SQUAD,
        name="squad_v2",
        title="SQuAD v2.0",
        description="SQuAD with added questions that their passage does not answer, which are the negatives.",
        credit="Pranav Rajpurkar, Robin Jia and Percy Liang, their crowd workers, and Wikipedia's editors.",
        citation="Rajpurkar, Jia and Liang, Know What You Don't Know: Unanswerable Questions for SQuAD, ACL 2018.",
        sources=tuple(make_download(f"{_SQUAD_URL}/dataset", f"{split}-v2.0.json") for split in ("train", "dev")),
        access="Pass a directory with train-v2.0.json and dev-v2.0.json, or one of the two.",
        expected={"rows": 142_192},
    ),
    replace(
        _SQUAD,
        name="xquad",
        title="XQuAD",
        description="1,190 of SQuAD's evaluation questions in each of twelve languages.",
        credit="Mikel Artetxe, Sebastian Ruder, Dani Yogatama and their translators, on SQuAD v1.1 by " + _SQUAD.credit,
        citation="Artetxe, Ruder and Yogatama, On the Cross-lingual Transferability of Monolingual Representations, "
        "ACL 2020.",
        homepage="https://github.com/google-deepmind/xquad",
        masks="Professional translators carried SQuAD's answers into each translation.",
        limits=(_SQUAD.limits[0], "It has a `test` split only, and its English rows are also in `squad`."),
        reader="xquad",
        sources=tuple(make_download(_XQUAD_URL, f"xquad.{language}.json") for language in _XQUAD_LANGUAGES),
        access="Pass a directory of xquad.<language>.json files, or one of them.",
        expected={"rows": 14_280, "positives": 14_280},
    ),
    Config(
        name="cuad",
        modality="text",
        task="answering",
        title="CUAD v1",
        description="510 commercial contracts, each asked for 41 types of clause. An absent clause is a negative.",
        licence="cc-by-4.0",
        redistributable=True,
        credit="The Atticus Project and its law students and lawyers; Dan Hendrycks, Collin Burns, Anya Chen and "
        "Spencer Ball.",
        citation="Hendrycks et al., CUAD: An Expert-Annotated NLP Dataset for Legal Contract Review, NeurIPS 2021.",
        homepage="https://www.atticusprojectai.org/cuad",
        masks="Law students marked each clause, and lawyers reviewed them. The mask is the union of a clause's spans.",
        limits=("Contracts are far longer than most models' windows.",),
        reader="cuad",
        sources=(make_download(_CUAD_URL, "data.zip"),),
        access="Pass data.zip, or a directory with test.json and train_separate_questions.json.",
        expected={"rows": 20_910},
    ),
)
