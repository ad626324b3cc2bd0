import pytest
import torch
import transformers as hf

from gtx_eval.models.transformer import (
    MAX_ANSWER_TOKENS,
    EmbeddingClassifier,
    ensure_pad_token,
    find_best_span,
    load_classifier,
)
from tests.gtx_eval.models.tiny_models import (
    TEXT_FAMILIES,
    save_text_model,
)


def test_find_best_span_matches_exhaustive_search():
    torch.manual_seed(0)
    start = torch.randn(150)
    end = torch.randn(150)
    is_context = torch.arange(150) >= 10
    start[[0, 20]] = torch.tensor([99.0, 9.0])
    end[[15, 140]] = 8
    spans = [(i, j) for i in range(10, 150) for j in range(i, min(150, i + MAX_ANSWER_TOKENS))]
    assert find_best_span(start, end, is_context)[:2] == max(spans, key=lambda span: start[span[0]] + end[span[1]])


@pytest.mark.parametrize("family", TEXT_FAMILIES)
@pytest.mark.parametrize("sentence", ["it good of the", "bad end </s>"])
def test_embedding_classifier_matches_token_ids(tmp_path, family, sentence):
    name = save_text_model(family, tmp_path)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    network = ensure_pad_token(load_classifier(name, 2), tokenizer)
    ids = tokenizer(sentence, return_tensors="pt")["input_ids"]
    other_ids = ids.clone()
    other_ids[0, 1] = tokenizer.convert_tokens_to_ids("which")
    both = torch.cat([ids, other_ids])
    classifier = EmbeddingClassifier(network, uses_token_types=False)
    logits = classifier(network.get_input_embeddings()(both), torch.ones_like(ids), ids, torch.zeros_like(ids))
    torch.testing.assert_close(logits, network(input_ids=both).logits)
    assert not torch.equal(logits[0], logits[1])
