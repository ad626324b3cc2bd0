"""Matplotlib figures of samples and curves. They use no pyplot state: display them or call `savefig`."""

from gtx_eval.plots.comparison import plot_comparison
from gtx_eval.plots.curves import plot_curves
from gtx_eval.plots.samples import plot_row, plot_sample

__all__ = ["plot_comparison", "plot_curves", "plot_row", "plot_sample"]
