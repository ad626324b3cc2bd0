import numpy as np
from matplotlib.text import Text

from gtx_eval import score
from gtx_eval.plots import plot_curves


def test_plot_curves_draws_and_labels_every_result_and_chance():
    generator = np.random.default_rng(0)
    masks = generator.random((4, 50)) < 0.2
    attributions = generator.normal(size=masks.shape) + masks
    scores = score(attributions, masks, curves=True)
    figure = plot_curves({"_private": scores, "constant": score(0 * attributions, masks, curves=True)})
    assert figure.axes[1].lines[0].get_xydata().tolist() == scores.roc_curve[["fpr", "tpr"]].to_numpy().tolist()
    assert {"_private", "constant", "chance"} <= {text.get_text() for text in figure.findobj(Text)}
