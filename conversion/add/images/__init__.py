"""A user's own images, with the masks or shapes that explain their labels."""

from conversion.add.images.api import add_images
from conversion.add.images.specification import ImageSpecification

__all__ = ["ImageSpecification", "add_images"]
