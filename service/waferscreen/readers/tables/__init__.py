"""Tables of dies: CSV, xlsx, Parquet and Arrow."""
