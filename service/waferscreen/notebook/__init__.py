"""The Python interface: the commands' code, taking and giving pandas DataFrames."""
