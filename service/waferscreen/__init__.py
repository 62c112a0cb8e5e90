"""The screening service and its command line."""
