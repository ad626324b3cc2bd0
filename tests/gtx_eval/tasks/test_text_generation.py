from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf

import gtx_eval
from conversion.add import add_text
from gtx_eval.explain import AttributionBudget, attribute, evaluate_coalitions
from gtx_eval.models.inference import freeze_model
from gtx_eval.models.language_model import load_language_model
from gtx_eval.tasks import InputConfig, text_generation
from gtx_eval.tasks.text_generation import MAX_GENERATED_TOKENS
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.models.tiny_language_models import LANGUAGE_FAMILIES, save_language_model
from tests.gtx_eval.tasks.synthetic_data import make_keyword_texts, prepare_test_split
from tests.small_runs import run_small_benchmark

pytestmark = pytest.mark.usefixtures("no_report")

TEMPLATE = "Context: {context} Question: {question}"
INDICES = np.arange(3)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "gtx"
    for name, length in {"questions": 16, "long_questions": 900}.items():
        texts, spans = make_keyword_texts(length)
        add_text(name, texts, spans=spans, question=["which"] * 40, out=directory)
    return directory


@pytest.fixture(scope="module")
def model_names(tmp_path_factory):
    return {family: save_language_model(family, tmp_path_factory.mktemp(family)) for family in LANGUAGE_FAMILIES}


def make_adapter(data, model_name, config_name="questions"):
    split = prepare_test_split(config_name, data, InputConfig(tokenizer=model_name, prompt=TEMPLATE))
    return split.adapt_model(freeze_model(load_language_model(model_name)))


def count_generated_prompts(monkeypatch):
    counts = []
    generate_greedily = text_generation.generate_greedily

    def count_and_generate(network, prompts, **options):
        counts.append(len(prompts))
        return generate_greedily(network, prompts, **options)

    monkeypatch.setattr(text_generation, "generate_greedily", count_and_generate)
    return counts


def force_tokens(network, token_ids):
    """Make `network` generate `token_ids`, and then repeat the last."""
    remaining = iter(token_ids)

    def raise_logit(module, arguments, keywords, output):
        if keywords.get("use_cache"):
            output.logits[:, -1, next(remaining, token_ids[-1])] = 1e4

    network.register_forward_hook(raise_logit, with_kwargs=True)


@pytest.mark.parametrize("family", LANGUAGE_FAMILIES)
def test_adapter_matches_transformers_generate_and_loss(data, model_names, family):
    adapter = make_adapter(data, model_names[family])
    network = deepcopy(adapter.model)
    adapter.model.generation_config.update(do_sample=True, repetition_penalty=5.0, num_beams=2)
    tokenizer = adapter.split.samples.tokenizer

    problems = adapter.make_problems(INDICES)

    assert adapter.model.generation_config.num_beams == 2
    assert len({problem.inputs.shape[1] for problem in problems}) > 1
    for index, problem in zip(INDICES, problems, strict=True):
        text = TEMPLATE.format_map(adapter.split.samples.get_text(index))
        if tokenizer.chat_template:
            messages = [{"role": "user", "content": text}]
            inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        else:
            inputs = tokenizer(text, return_tensors="pt")
        prompt_ids = inputs["input_ids"]
        generated = network.generate(prompt_ids, do_sample=False, max_new_tokens=problem.generated_token_count)
        answer_ids = generated[:, -problem.generated_token_count :]
        if family == "t5":
            loss = network(prompt_ids, labels=answer_ids).loss
        else:
            loss = network(generated, labels=torch.cat([torch.full_like(prompt_ids, -100), answer_ids], 1)).loss
        assert torch.equal(problem.input_ids, prompt_ids)
        assert adapter.describe_prediction(index) == tokenizer.decode(answer_ids[0], skip_special_tokens=True).strip()
        assert float(problem.model(problem.inputs)) == pytest.approx(-float(loss) * answer_ids.shape[1], rel=1e-4)


@pytest.mark.parametrize(
    ("family", "generated", "expected_text", "expected_length"),
    [
        ("llama", " good\n of<|end|> bad", "good\n of", 3),
        ("gpt2", "\n good\n of", "good", 2),
        ("llama", "<|end|> good", "", 1),
        ("gpt2", " it", " ".join(["it"] * MAX_GENERATED_TOKENS), MAX_GENERATED_TOKENS),
    ],
)
def test_adapter_ends_answer_at_end_token_line_break_or_limit(
    data, model_names, family, generated, expected_text, expected_length
):
    adapter = make_adapter(data, model_names[family])
    force_tokens(adapter.model, adapter.split.samples.tokenizer.encode(generated, add_special_tokens=False))
    (answer,) = adapter.generate_answers(INDICES[:1])
    assert (answer.text, len(answer.token_ids)) == (expected_text, expected_length)


def test_predicted_span_marks_words_that_answer_quotes(data, model_names):
    adapter = make_adapter(data, model_names["llama"])
    samples = adapter.split.samples
    words = samples.get_text(0)["context"].split()
    force_tokens(adapter.model, samples.tokenizer.encode(f"Answer: {words[-3].upper()} of.<|end|>"))

    (problem,) = adapter.make_problems(INDICES[:1])
    attribution = attribute("predicted_span", problem, AttributionBudget()).attributions[0].numpy()

    assert adapter.to_feature_map(0, attribution).magnitude.tolist() == [0] * (len(words) - 3) + [1, 1, 0]


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt2"])
def test_evaluate_ablations_matches_full_passes_with_fewer_tokens(data, model_names, family):
    adapter = make_adapter(data, model_names[family])
    (problem,) = adapter.make_problems(INDICES[:1])
    # As in the check with random weights, the weights change after the problem is made.
    for parameter in adapter.model.parameters():
        parameter.mul_(1.1)
    group_count = int(problem.feature_mask.max()) + 1
    random_coalitions = torch.rand(4, group_count, generator=torch.Generator().manual_seed(0)) < 0.5
    coalitions = torch.cat([~torch.eye(group_count, dtype=torch.bool)[[0, 0, -2, -1]], random_coalitions])
    expected = evaluate_coalitions(replace(problem, evaluate_ablations=None), coalitions)
    shapes = []
    adapter.model.register_forward_hook(
        lambda module, arguments, keywords, output: shapes.append(
            (keywords["inputs_embeds"].shape, output.logits.shape)
        ),
        with_kwargs=True,
    )

    actual = evaluate_coalitions(replace(problem, batch_size=2), coalitions)

    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
    assert len(expected.unique()) > 4
    token_counts = [input_shape[1] for input_shape, _ in shapes]
    assert token_counts[0] - token_counts[3] == int((problem.feature_mask == group_count - 2).nonzero()[0, 1])
    assert {logit_shape[1] for _, logit_shape in shapes} == {problem.generated_token_count}


def test_evaluate_ablations_runs_whole_prompt_when_model_ignores_cache(data, model_names):
    adapter = make_adapter(data, model_names["llama"])
    (problem,) = adapter.make_problems(INDICES[:1])
    adapter.model.register_forward_pre_hook(
        lambda module, arguments, keywords: (arguments, keywords | {"cache": None}), with_kwargs=True
    )
    coalitions = torch.arange(int(problem.feature_mask.max()) + 1)[None] != 2
    expected = evaluate_coalitions(replace(problem, evaluate_ablations=None), coalitions)
    torch.testing.assert_close(evaluate_coalitions(problem, coalitions), expected)


def test_adapter_reads_long_context_whole_when_it_fits_window(data, model_names):
    adapter = make_adapter(data, model_names["llama"], "long_questions")
    (problem,) = adapter.make_problems(INDICES[:1])
    word_count = len(adapter.split.samples.get_text(0)["context"].split())
    assert int(problem.feature_mask.max()) == word_count > 384


def test_adapter_covers_context_with_windows_when_it_exceeds_window(data, tmp_path):
    adapter = make_adapter(data, save_language_model("gpt2", tmp_path, n_positions=300), "long_questions")
    (context_length,) = adapter.split.samples.get_map_shape(0)
    windows = adapter.list_windows(0)

    (problem,) = adapter.make_problems(INDICES[:1])
    feature_map = adapter.to_feature_map(0, problem.input_ids[0].double().numpy())

    assert {position for window in windows for position in range(context_length)[window]} == set(range(context_length))
    assert problem.inputs.shape[1] + MAX_GENERATED_TOKENS <= 300
    window = adapter.generate_answers(INDICES[:1])[0].context_slice
    prompt = adapter.split.samples.encode_prompt(0)
    expected = np.zeros(context_length)
    expected[window] = prompt.input_ids[prompt.context_start :][window]
    np.testing.assert_array_equal(feature_map.signed, expected)
    assert adapter.describe_prediction(0).endswith(f"[from window {windows.index(window) + 1} of {len(windows)}]")


def test_adapter_rejects_template_that_fills_window(data, tmp_path):
    adapter = make_adapter(data, save_language_model("gpt2", tmp_path, n_positions=MAX_GENERATED_TOKENS + 4))
    with pytest.raises(InvalidInputError, match="without its context must have fewer than 4 tokens"):
        adapter.make_problems(INDICES)


def test_split_shares_answers_only_between_copies_of_one_model(data, model_names, monkeypatch):
    counts = count_generated_prompts(monkeypatch)
    adapter = make_adapter(data, model_names["llama"])
    scaled_model = deepcopy(adapter.model)
    scaled_model.model.layers[0].mlp.down_proj.weight.mul_(2)
    hooked_model = deepcopy(scaled_model)
    hooked_model.model.layers[0].mlp.register_forward_hook(lambda module, arguments, output: 0 * output)
    for model in (adapter.model, deepcopy(adapter.model), scaled_model, hooked_model):
        adapter.split.adapt_model(model).generate_answers(INDICES)
    assert counts == [3, 3, 3]


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_run_explains_generated_answer_without_training(data, model_names, tmp_path, monkeypatch, family):
    def mark_tokens(model, inputs, target, network, tokenizer, input_ids, attention_mask, attentions):
        assert network.can_generate()
        assert "Read: " in tokenizer.decode(input_ids[0])
        return attention_mask * attentions[0][:, 0, -1, : inputs.shape[1]]

    counts = count_generated_prompts(monkeypatch)
    methods = ["occlusion", "attention_gradient", "captum.attr:LayerIntegratedGradients(n_steps=2)", mark_tokens]
    options = {"models": model_names[family], "methods": methods, "samples": 2, "prompt": "Read: {context} {question}"}
    run = run_small_benchmark(data, tmp_path, "questions", **options)

    assert not run.failures
    assert not list(tmp_path.glob("checkpoints/*"))
    assert {"exact_match", "token_f1"} <= set(run.results.query("method == 'model'")["metric"])
    split = make_adapter(data, model_names[family]).split
    assert sum(counts) == len(split.table)
    problem = gtx_eval.load_run(tmp_path).problems()[0]
    assert "Read: " in problem.tokenizer.decode(problem.input_ids[0])


def test_stored_run_restores_span_head_of_language_model(data, model_names, tmp_path):
    options = {"models": model_names["gpt2"], "fine_tune": True, "train_steps": 1, "samples": 1}
    run = run_small_benchmark(data, tmp_path, "questions", **options)
    # Release 0.1.0 trained that head without `fine_tune`.
    released_record = replace(run.record, settings=replace(run.record.settings, fine_tune=False))
    restored_model = replace(run, record=released_record).model()
    assert isinstance(restored_model, hf.GPT2ForQuestionAnswering)
    assert torch.equal(restored_model.qa_outputs.weight, run.model().qa_outputs.weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "{context}"}, "must contain"),
        ({"prompt": TEMPLATE, "fine_tune": True}, "needs a language model"),
        ({"linear_probe": True}, "needs a pretrained image or text classifier"),
    ],
)
def test_run_rejects_option_that_cannot_apply_to_language_model(data, model_names, tmp_path, options, message):
    with pytest.raises(InvalidInputError, match=message):
        run_small_benchmark(data, tmp_path, "questions", models=model_names["llama"], **options)
