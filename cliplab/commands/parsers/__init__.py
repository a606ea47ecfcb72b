"""Each command's flags. Nothing here imports a library, so that --help answers at once.

A function's docstring is its command's help. It returns the flags, once they fit together.
"""
