"""A user's own grids, for regression from cell to cell: as patches, or as rasters to cut into patches."""

from conversion.add.grids.api import add_grids
from conversion.add.grids.specification import GridSpecification

__all__ = ["GridSpecification", "add_grids"]
