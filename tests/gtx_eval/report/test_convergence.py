import torch

from gtx_eval.plots.colors import assign_colors
from gtx_eval.report import print_results
from gtx_eval.report.figures import plot_method_curves, plot_overview, plot_ranking
from gtx_eval.report.leaderboard import build_leaderboards
from gtx_eval.report.overview import Overview
from tests.gtx_eval.report.records import RUN_RECORD, rename_method, set_values
from tests.small_runs import run_small_benchmark

UNMEASURED_RECORD = rename_method(RUN_RECORD, "intg", "lime")
UNCONVERGED_RECORD = set_values(UNMEASURED_RECORD, "lime", convergence_error=0.6, unconverged_fraction=1)
CONVERGED_RECORD = set_values(UNMEASURED_RECORD, "lime", convergence_error=0.01, unconverged_fraction=0)


class OscillatingModel(torch.nn.Module):
    """A model with interactions of every order, which a small sample cannot fit."""

    def forward(self, windows):
        logit = torch.sin(50 * windows.sum((1, 2)))
        return torch.stack([-logit, logit], dim=1)


def list_strings(texts):
    return [text.get_text() for text in texts]


def test_run_labels_unconverged_method_in_every_output(demo_data, tmp_path, capsys):
    run = run_small_benchmark(demo_data, tmp_path, models=OscillatingModel(), methods=["grad", "lime"], perturbations=1)
    lime_values = run.results.query("method == 'lime'").set_index("metric")["value"]
    assert lime_values["unconverged_fraction"] == 1
    assert lime_values["convergence_error"] > 0.5
    print_results(tmp_path)
    assert "(not converged)" in " ".join(capsys.readouterr().out.split())
    for name in ("table.md", "table.tex", "report.html"):
        text = (tmp_path / name).read_text()
        assert "lime (not converged)" in text
        assert "grad (" not in text
    assert ">lime<" not in (tmp_path / "report.html").read_text()


def test_figures_label_unconverged_method():
    (leaderboard,) = build_leaderboards({"run": UNCONVERGED_RECORD})
    colors = assign_colors(row.name for row in leaderboard.rows)
    assert "lime (not converged)" in list_strings(plot_ranking(leaderboard, colors).axes[0].get_yticklabels())
    assert "lime (not converged)" in list_strings(plot_method_curves(leaderboard, colors).legends[0].get_texts())
    overview_legend = plot_overview(Overview([leaderboard]), colors).legends[0]
    assert list_strings(overview_legend.get_texts())[:2] == ["grad", "lime (not always converged)"]


def test_build_leaderboards_labels_each_run_by_its_own_diagnostics():
    records = {"capped": UNCONVERGED_RECORD, "converged": CONVERGED_RECORD, "unmeasured": UNMEASURED_RECORD}
    (leaderboard,) = build_leaderboards(records)
    labels = [row.label for row in leaderboard.rows if row.method == "lime"]
    assert labels == ["lime (not converged)", "lime (converged)", "lime (unmeasured) (convergence unknown)"]
