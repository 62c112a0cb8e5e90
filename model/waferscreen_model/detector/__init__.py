"""From a wafer's results to each die's evidence. Each stage has its fit beside its apply. Needs no torch."""
