"""A seeded fab that makes wafers with known latent defects."""

from waferscreen_model.simulate.defects import DEFAULT_KINDS, Defect, DefectKind
from waferscreen_model.simulate.fab import Fab, Lot

__all__ = ["DEFAULT_KINDS", "Defect", "DefectKind", "Fab", "Lot"]
