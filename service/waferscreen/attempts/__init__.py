"""Every test of every die: which wafer and die it belongs to, which tests are the same, and their order."""
