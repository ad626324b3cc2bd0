"""Small problems with known attributions."""

from dataclasses import replace

import torch
import transformers
from torch import nn

from gtx_eval.explain import AttributionBudget, Problem, attribute

TRANSFORMER_KINDS = ("vit", "bert", "llama", "t5")
ANSWER_IDS = torch.tensor([3, 7])
SENSOR_WEIGHTS = torch.tensor([3.0, 0.0, -2.0, 0.5])


def compute_linear_logits(inputs):
    total = (inputs * SENSOR_WEIGHTS[: inputs.shape[2]]).sum((1, 2))
    return torch.stack([-total, total], dim=1)


def compute_nonlinear_logits(inputs):
    total = (inputs.sin().sum(2) * inputs[:, :, 0].tanh()).sum(1)
    return torch.stack([-total, total], dim=1)


def compute_relative_error(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm())


def make_series_problem(model=compute_linear_logits, sample_count=3, sensor_count=4):
    torch.manual_seed(0)
    inputs = torch.randn(sample_count, 5, sensor_count)
    training_data = torch.randn(20, 5, sensor_count), torch.arange(20) % 2
    return Problem(
        modality="series",
        model=model,
        inputs=inputs,
        target=torch.ones(sample_count, dtype=torch.long),
        baselines=torch.full_like(inputs, 0.3),
        feature_mask=torch.arange(sensor_count).expand(1, 5, sensor_count),
        window=(5, 1),
        batch_size=2,
        train=lambda: training_data,
    )


def make_image_problem():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 2, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    inputs = torch.randn(3, 3, 8, 8)
    return Problem(
        modality="image",
        model=model,
        inputs=inputs,
        target=torch.tensor([1, 0, 1]),
        baselines=torch.zeros_like(inputs),
        feature_mask=torch.zeros(1, 1, 8, 8, dtype=torch.long),
        window=(3, 4, 4),
        batch_size=2,
        train=tuple,
        layer=model[0],
    )


class _OutputSelector(nn.Module):
    def __init__(self, network, compute_outputs):
        super().__init__()
        self.network = network.eval().requires_grad_(False)
        self.compute_outputs = compute_outputs

    def forward(self, *arguments):
        return self.compute_outputs(self.network, *arguments)


def make_transformer_problem(kind):
    """Return a problem with a tiny transformer. `kind` is one of `TRANSFORMER_KINDS`."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["initializer_range"] = 0.4
    if kind == "vit":
        network = transformers.ViTForImageClassification(
            transformers.ViTConfig(image_size=(8, 12), patch_size=4, **sizes)
        )
        inputs = torch.randn(3, 3, 8, 12)
        return replace(
            make_image_problem(),
            model=_OutputSelector(network, lambda network, images: network(images).logits),
            inputs=inputs,
            baselines=torch.zeros_like(inputs),
            feature_mask=torch.arange(12).expand(1, 1, 8, 12),
            layer=network.vit.embeddings.patch_embeddings.projection,
        )
    if kind == "bert":
        network = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=20, **sizes))
        model = _OutputSelector(network, lambda network, inputs: network(inputs_embeds=inputs).logits)
    elif kind == "llama":
        model = _OutputSelector(
            transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=20, **sizes)), _score_continuation
        )
    else:
        config = transformers.T5Config(
            vocab_size=20, d_model=8, d_kv=4, d_ff=16, num_layers=2, num_heads=2, decoder_start_token_id=0
        )
        model = _OutputSelector(transformers.T5ForConditionalGeneration(config), _score_decoder_answer)
    input_ids = torch.randint(1, 20, (3, 5))
    embed = model.network.get_input_embeddings()
    return Problem(
        modality="text",
        model=model,
        inputs=embed(input_ids),
        target=torch.zeros(3, dtype=torch.long),
        baselines=embed(torch.zeros_like(input_ids)),
        feature_mask=torch.arange(5)[None, :, None],
        window=(1, 8),
        batch_size=2,
        train=tuple,
        layer=model.network.bert.embeddings if kind == "bert" else None,
        input_ids=input_ids,
    )


def _score_continuation(network, inputs):
    answer = network.get_input_embeddings()(ANSWER_IDS).expand(len(inputs), -1, -1)
    return _sum_log_probabilities(network(inputs_embeds=torch.cat([inputs, answer], dim=1)).logits[:, -3:-1])


def _score_decoder_answer(network, inputs):
    return _sum_log_probabilities(network(inputs_embeds=inputs, labels=ANSWER_IDS.repeat(len(inputs), 1)).logits)


def _sum_log_probabilities(logits):
    return logits.log_softmax(2)[:, [0, 1], ANSWER_IDS].sum(1, keepdim=True)


def compute_attributions(method, problem, **budget_fields):
    return attribute(method, problem, AttributionBudget(**budget_fields)).attributions
