"""What the `score` command writes besides the result table."""
