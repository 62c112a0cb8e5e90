"""Turns tester files into wafers."""
