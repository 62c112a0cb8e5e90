"""Everything that is kept: the tables, all SQL, and the stored files."""
