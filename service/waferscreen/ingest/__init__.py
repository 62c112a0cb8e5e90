"""Stores a lot, in this order: `receive`, `draft`, `commit`, `reply`. `rescore` drafts and commits again."""
