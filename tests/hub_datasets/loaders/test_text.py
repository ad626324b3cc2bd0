import numpy as np
import pytest
from transformers import AutoTokenizer

from conversion import Parsed, build, convert
from hub_datasets import Config, get_data_bundle, load
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.text import text_features
from tests.small_configs import make_squad_article, write_squad

CONTEXT = " " + " ".join(f"The  café no. {number} opened,\nlate." for number in range(40))
MAX_LENGTH = 48
STRIDE = 10


@pytest.fixture(scope="module", params=["FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"])
def tokenizer(request, pretrained):
    return AutoTokenizer.from_pretrained(pretrained(request.param))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Build a `squad_v2` config in which the id of an answerable question is its answer."""
    directory = tmp_path_factory.mktemp("text")
    answers = [f"no. {number} opened" for number in range(0, 40, 3)]
    questions = [(answer, [(answer, CONTEXT.index(answer))]) for answer in answers]
    write_squad(
        directory / "dev-v2.0.json",
        make_squad_article("Cafés", CONTEXT, *questions, ("none", [])),
        make_squad_article("Bare", "", ("b", [])),
    )
    convert("squad_v2", directory, directory / "gtx")
    return directory / "gtx"


def iter_rows_with_windows(root, tokenizer):
    rows = load("squad_v2", root)["test"]
    all_windows = text_features(rows, tokenizer, max_length=MAX_LENGTH, stride=STRIDE)
    for row_index, row in enumerate(rows):
        yield row, [all_windows[index] for index in np.flatnonzero(all_windows.rows == row_index)]


def test_text_features_match_tokenizer_for_short_real_rows(raw_dir, tmp_path, tokenizer):
    convert("xquad", raw_dir / "xquad", tmp_path)
    rows = load("xquad", tmp_path)["test"].select(range(0, 2_380, 17))
    for row, window in zip(rows, text_features(rows, tokenizer, max_length=4_000), strict=True):
        encoding = tokenizer(*row["x"].values(), return_offsets_mapping=True, return_token_type_ids=True)
        if encoding.sequence_ids().count(0) > 64:  # the question is truncated
            continue
        assert window.input_ids.tolist() == encoding["input_ids"]
        assert window.token_type_ids.tolist() == encoding["token_type_ids"]
        assert window.is_context.tolist() == [text_index == 1 for text_index in encoding.sequence_ids()]
        np.testing.assert_array_equal(window.offsets, np.array(encoding["offset_mapping"]) * window.is_context[:, None])


def test_text_features_cover_long_context_despite_earlier_truncation(root, tokenizer):
    tokenizer("a call that sets truncation and padding", truncation=True, max_length=4, padding="max_length")
    for row, windows in iter_rows_with_windows(root, tokenizer):
        first_ids, *later_ids = [window.input_ids[window.is_context].tolist() for window in windows]
        joined_ids = first_ids + [token_id for ids in later_ids for token_id in ids[STRIDE:]]
        assert joined_ids == tokenizer(row["x"]["context"], add_special_tokens=False)["input_ids"]
        assert all(len(window.input_ids) == MAX_LENGTH for window in windows[:-1])
        assert len(windows[-1].input_ids) <= MAX_LENGTH


def test_text_features_mark_answer_only_in_windows_that_contain_it(root, tokenizer):
    for row, windows in iter_rows_with_windows(root, tokenizer):
        assert any(window.start for window in windows) == row["y"]
        for window in windows:
            offsets = window.offsets[window.is_context]
            if any(offsets.min() <= span["start"] and span["end"] <= offsets.max() for span in row["explanation"]):
                assert CONTEXT[window.offsets[window.start, 0] : window.offsets[window.end, 1]] == row["id"]
            else:
                assert (window.start, window.end) == (0, 0)


def test_text_features_reject_stride_that_fills_window(root, tokenizer):
    with pytest.raises(InvalidInputError, match=r"`stride` must be in .*max_length=48.*got 45"):
        text_features(load("squad_v2", root)["test"], tokenizer, max_length=48, stride=45)


def test_bundle_returns_answer_positions_for_answering(root, tokenizer):
    bundle = get_data_bundle("squad_v2", root, tokenizer_or_name=tokenizer.name_or_path, train_batch_size=4)
    input_ids, attention_mask, token_type_ids, starts, ends = next(iter(bundle["test_dataloader"]))
    assert input_ids.shape == attention_mask.shape == token_type_ids.shape == (4, 384)
    assert starts.shape == (4,)
    assert (attention_mask == (input_ids != tokenizer.pad_token_id)).all()
    assert tokenizer.decode(input_ids[0, starts[0] : ends[0] + 1]).strip() == "no. 0 opened"
    with pytest.raises(KeyError, match="empty splits are omitted"):
        bundle["train_dataloader"]


def test_bundle_returns_label_and_token_mask_for_classification(tmp_path, tokenizer):
    x = {"question": "", "context": "a fine and funny film"}
    sample = {"id": "a", "x": x, "y": 1, "explanation": [(2, 6), (11, 16)]}
    build(Parsed(Config("reviews", "text", "classification"), [sample], class_names=["bad", "good"]), tmp_path)
    bundle = get_data_bundle("reviews", tmp_path, tokenizer_or_name=tokenizer, max_length=16)
    input_ids, attention_mask, _, y, mask = bundle["train_dataset"][0]
    assert input_ids[attention_mask == 1].tolist() == tokenizer(x["context"])["input_ids"]
    assert y == 1
    assert tokenizer.decode(input_ids[mask]).strip() == "fine funny"
