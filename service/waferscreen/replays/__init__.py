"""Stored lots, screened again with another model or recipe. No decision changes."""
