"""A user's own texts: with labels and rationales, with spans alone, or with questions and their answers."""

from conversion.add.text.api import add_text
from conversion.add.text.specification import TextSpecification

__all__ = ["TextSpecification", "add_text"]
