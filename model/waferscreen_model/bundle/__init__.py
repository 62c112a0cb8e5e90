"""A trained model on disk, and the runtimes that execute its networks."""
