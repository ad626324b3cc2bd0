import numpy as np
import pytest
import torch
from captum.attr import Saliency

import conversion
from gtx_eval.explain import AttributionBudget, attribute
from gtx_eval.models.gnn import MessagePassing
from gtx_eval.tasks.base import InputConfig
from tests.gtx_eval.tasks.synthetic_data import prepare_test_split
from tests.small_runs import get_metric_value, run_small_benchmark


@pytest.fixture(scope="module")
def dataset_directory(raw_dir, tmp_path_factory):
    directory = tmp_path_factory.mktemp("benzene") / "gtx"
    conversion.convert("benzene", raw_dir / "graph_attribution", directory)
    return directory


def test_run_trains_and_explains_gnn_on_benzene(dataset_directory, tmp_path):
    options = {"models": None, "methods": ["intg", "shap"], "train_steps": 300, "split": "validation"}
    run = run_small_benchmark(dataset_directory, tmp_path / "run", "benzene", faithfulness_samples=2, **options)
    assert not run.failures
    assert get_metric_value(run, "model", "auroc") > 0.98 and get_metric_value(run, "intg", "auroc") > 0.9
    assert get_metric_value(run, "shap", "unconverged_fraction") == 0
    assert get_metric_value(run, "shap", "f1") >= 0.88
    assert (tmp_path / "run/report.html").read_text().count("<figure>") >= 3


class UnmaskedMeanNetwork(MessagePassing):
    def forward(self, nodes, adjacency, present):
        return super().forward(nodes, adjacency, present) / nodes.shape[1]


@pytest.mark.parametrize(("network_class", "problem_count"), [(MessagePassing, 1), (UnmaskedMeanNetwork, 6)])
def test_make_problems_batches_graphs_only_if_model_ignores_padding(dataset_directory, network_class, problem_count):
    split = prepare_test_split("benzene", dataset_directory, InputConfig())
    indices = np.arange(6)
    graphs = split.samples.get_graphs(indices)
    model = network_class(graphs[0].nodes.shape[1], split.samples.n_edge_features)
    adapter = split.adapt_model(model)
    problems = adapter.make_problems(indices, center_logits=False)
    assert len(problems) == problem_count
    gradients = [row for problem in problems for row in attribute("grad", problem, AttributionBudget()).attributions]
    for index, (graph, gradient) in enumerate(zip(graphs, gradients, strict=True)):
        arguments = graph.adjacency[None], torch.ones(1, len(graph.nodes), dtype=torch.bool)
        expected = Saliency(model).attribute(graph.nodes[None].clone().requires_grad_(), 1, True, arguments)
        actual = adapter.to_feature_map(index, gradient.numpy()).magnitude
        np.testing.assert_allclose(actual, expected[0].sum(1), rtol=1e-4)
