"""The numbers of wafer screening: no HTTP, SQL or tester formats."""
