"""What is kept: the tables, their queries, and the files."""
