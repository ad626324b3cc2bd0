"""Confidence intervals and paired tests over independent groups."""
