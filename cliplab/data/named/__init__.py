"""Data sets by name. Each is turned, once, into a table with its images beside it."""
