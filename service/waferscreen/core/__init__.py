"""The use cases. Each checks its caller and knows no transport."""
