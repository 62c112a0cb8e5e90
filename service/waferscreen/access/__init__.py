"""Keys, roles and the audit log."""
