"""Products, with their models and recipes."""
