"""One module for each subject. A page calls the same use cases as the API."""
