"""How well a model finds defects. Needs the `train` extra."""
