"""Decides what ships from a wafer, a model and a recipe. Nothing here uses a database or the network."""
