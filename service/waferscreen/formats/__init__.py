"""Bytes to wafers; wafers and results to tables and maps."""
