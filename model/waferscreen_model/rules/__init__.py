"""The industry's outlier rules: part average testing, neighbour rules and wafer-level limits."""
