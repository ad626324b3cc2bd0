"""Users' own data: a module or package for each modality, each with one call that builds a config."""

lazy from conversion.add.grids import add_grids
lazy from conversion.add.images import add_images
lazy from conversion.add.series import add_series
lazy from conversion.add.text import add_text

__all__ = ["add_grids", "add_images", "add_series", "add_text"]
