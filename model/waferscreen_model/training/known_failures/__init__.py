"""Learns from confirmed failures, after AEWGAN."""
