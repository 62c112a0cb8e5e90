"""Faults and load against real servers on loopback. Each drill prints its figures, or stops at the first breach."""
