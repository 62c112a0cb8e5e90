"""Scoring with an exported bundle. Needs no torch."""
