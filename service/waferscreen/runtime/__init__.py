"""What a running service is made of: its settings, its parts, its limits, its metrics and its log."""
