"""The command line: flags in, printed results out. The work is done elsewhere."""
