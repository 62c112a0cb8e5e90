"""The `waferscreen` command. Each module holds its commands and imports what they need when they run."""
