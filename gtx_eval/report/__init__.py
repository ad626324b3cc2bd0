"""Finished runs as an offline page, as Markdown and LaTeX tables, and in the terminal. Nothing here needs torch."""

from gtx_eval.report.api import print_overview, print_results, write_report

__all__ = ["print_overview", "print_results", "write_report"]
