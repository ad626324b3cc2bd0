"""Decoders of annotation formats."""
