"""STDF V4 and V4-2007, the datalog that testers write."""
