"""The oracles multiply whole matrices for one sample, in the form in which the papers state their rules."""

from dataclasses import replace

import pytest
import torch
import transformers

from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.explain.problems import (
    TRANSFORMER_KINDS,
    compute_attributions,
    make_image_problem,
    make_transformer_problem,
)

# The positions that the output reads: the class token, or those that predict the answer's two tokens.
READOUT_ROWS = {"vit": [0], "bert": [0], "llama": [4, 5], "t5": [0, 1]}


def run_first_sample(problem):
    network = problem.model.network.requires_grad_()
    for module in network.modules():
        if isinstance(module, transformers.PreTrainedModel):
            module.set_attn_implementation("eager")
    outputs = []

    def run_network(*arguments, **keywords):
        outputs.append(network(*arguments, **keywords, output_attentions=True))
        return outputs[-1]

    run_network.get_input_embeddings = network.get_input_embeddings
    score = problem.model.compute_outputs(run_network, problem.inputs[:1].clone().requires_grad_())
    return score[0, problem.target[0]], outputs[0]


def compute_rollout_matrix(score, output):
    def mix_with_identity(layer):
        return (layer[0].mean(0) + torch.eye(layer.shape[-1])) / 2

    layers = output.get("attentions") or output.encoder_attentions
    rollout = torch.linalg.multi_dot([mix_with_identity(layer) for layer in reversed(layers)])
    if "attentions" in output:
        return rollout
    cross_rollout = torch.zeros(2, 5)
    for own, cross in zip(output.decoder_attentions, output.cross_attentions, strict=True):
        cross_rollout = (mix_with_identity(own) @ cross_rollout + cross[0].mean(0) @ rollout) / 2
    return cross_rollout


def compute_chefer_matrix(score, output):
    def weight_layer(layer):
        return (torch.autograd.grad(score, layer, retain_graph=True)[0] * layer).clamp(min=0)[0].mean(0)

    def normalize(relevance):
        residual = relevance - torch.eye(len(relevance))
        return (residual / residual.sum(1, keepdim=True)).nan_to_num() + torch.eye(len(relevance))

    layers = output.get("attentions") or output.encoder_attentions
    relevance = torch.eye(layers[0].shape[-1])
    for layer in layers:
        relevance = relevance + weight_layer(layer) @ relevance
    if "attentions" in output:
        return relevance - torch.eye(len(relevance))
    decoder_relevance = torch.eye(2)
    cross_relevance = torch.zeros(2, 5)
    for own, cross in zip(output.decoder_attentions, output.cross_attentions, strict=True):
        cross_relevance = cross_relevance + weight_layer(own) @ cross_relevance
        decoder_relevance = decoder_relevance + weight_layer(own) @ decoder_relevance
        cross_relevance = cross_relevance + normalize(decoder_relevance).T @ weight_layer(cross) @ normalize(relevance)
    return cross_relevance


@pytest.mark.parametrize("kind", TRANSFORMER_KINDS)
@pytest.mark.parametrize(
    ("method", "compute_matrix"),
    [("attention_rollout", compute_rollout_matrix), ("attention_gradient", compute_chefer_matrix)],
)
def test_attention_methods_match_matrix_definition(kind, method, compute_matrix):
    problem = make_transformer_problem(kind)
    implementation = problem.model.network.config._attn_implementation
    actual = compute_attributions(method, problem)[0]
    assert problem.model.network.config._attn_implementation == implementation
    row = compute_matrix(*run_first_sample(problem))[READOUT_ROWS[kind]].mean(0)
    assert actual.any()
    torch.testing.assert_close(actual, row[1:].view(1, 2, 3) if kind == "vit" else row[:5], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("method", ["attention_rollout", "attention_gradient"])
def test_attention_methods_ignore_padding(method):
    problem = make_transformer_problem("bert")
    expected = compute_attributions(method, replace(problem, inputs=problem.inputs[:, :3]))[1]
    problem.model.compute_outputs = lambda network, inputs, mask: (
        network(inputs_embeds=inputs, attention_mask=mask).logits
    )
    valid_mask = torch.arange(5) < torch.tensor([[5], [3], [4]])
    padded = replace(problem, forward_args=(valid_mask,), valid_mask=valid_mask, padded_axes=((1,),))
    torch.testing.assert_close(compute_attributions(method, padded)[1], torch.cat([expected, torch.zeros(2)]))


def test_attention_rollout_rejects_models_without_global_attention():
    with pytest.raises(InvalidInputError, match="it returns no attention weights"):
        compute_attributions("attention_rollout", make_image_problem())
    problem = make_transformer_problem("vit")
    config = transformers.SwinConfig(image_size=8, patch_size=2, embed_dim=4, depths=[1], num_heads=[1], window_size=2)
    problem.model.network = transformers.SwinForImageClassification(config)
    with pytest.raises(InvalidInputError, match="its attention is local"):
        compute_attributions("attention_rollout", problem)
