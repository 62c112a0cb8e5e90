"""Measurements of detection and speed. Each module is a command: `python -m benchmarks.NAME`."""
