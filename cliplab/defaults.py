"""Defaults that both a function and a command's --help need. Importing them loads no library."""

LABELS = "a cat, a dog, a bird, a person, a car, a bicycle, an airplane, a building, a flower, food"
LABEL_TEMPLATE = "a photo of {}"
