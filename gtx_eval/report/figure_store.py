"""The encoding of a report's figures: embedded in the page, and on request as PDF files."""

import base64
import io
import re

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gtx_eval.results.files import FIGURE_DIRECTORY_NAME

_SCREEN_DPI = 80
_PDF_DPI = 200
_MAX_STEM_LENGTH = 100


class FigureStore:
    """Encodes figures for the page.

    Attributes:
        pdf_files: With `saves_pdf`, the content of each figure's file, by its path in the output directory.
    """

    def __init__(self, *, saves_pdf: bool) -> None:
        self.saves_pdf = saves_pdf
        self.pdf_files: dict[str, bytes] = {}

    def embed_figure(self, figure: Figure, *name_parts: str) -> str:
        """Return `figure` as a WebP image in a data URI. `name_parts` name its PDF file."""
        if self.saves_pdf:
            self.add_pdf(figure, *name_parts)
        buffer = io.BytesIO()
        figure.set_dpi(_SCREEN_DPI)
        # `Figure.savefig` would draw the figure twice.
        FigureCanvasAgg(figure).print_webp(buffer, pil_kwargs={"quality": 85, "method": 2})
        return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()

    def add_pdf(self, figure: Figure, *name_parts: str) -> None:
        """Add `figure` to `pdf_files`. File names are numbered in the order of the page."""
        buffer = io.BytesIO()
        # Publishers reject matplotlib's default Type 3 fonts. Without a date, equal figures have equal bytes.
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            figure.savefig(buffer, format="pdf", dpi=_PDF_DPI, metadata={"CreationDate": None})
        stem = "-".join(re.findall(r"[a-z0-9_]+", " ".join(name_parts).lower()))[:_MAX_STEM_LENGTH]
        self.pdf_files[f"{FIGURE_DIRECTORY_NAME}/{len(self.pdf_files) + 1:02}-{stem}.pdf"] = buffer.getvalue()
