"""Charts and templates of the HTML reports. Needs the `train` extra."""
