"""From healthy dies to a bundle. Needs the `train` extra."""
