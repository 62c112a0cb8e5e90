"""Looks up stored results, and records what engineers decide about them."""
