"""Prompts: the sentences that stand for each class."""

import os
from collections.abc import Sequence

from cliplab.data.cifar import SUPERCLASS
from cliplab.data.label_files import read_lines
from cliplab.data.labels import distinct_labels
from cliplab.errors import InputError
from cliplab.files import user_path

# The 18 CIFAR templates of the CLIP paper (Radford et al., 2021).
PHOTO_KINDS = (
    "",
    "blurry ",
    "black and white ",
    "low contrast ",
    "high contrast ",
    "bad ",
    "good ",
)
PAPER_TEMPLATES = (
    *(f"a {kind}photo of {article} {{}}." for article in ("a", "the") for kind in PHOTO_KINDS),
    *(
        f"a photo of {article} {size} {{}}."
        for article in ("a", "the")
        for size in ("small", "big")
    ),
)


def check_template(template: str) -> str:
    """Return the template, or raise if it has no {} for the label."""
    if "{}" not in template:
        raise InputError(
            f'The template "{template}" has no {{}} for the label. Try "a photo of a {{}}."'
        )
    return template


def fill(templates: Sequence[str], labels: Sequence[str]) -> list[list[str]]:
    """Each label in each template, as prompts[label][template]. Other braces stay text."""
    templates = [check_template(template) for template in templates]
    return [[template.replace("{}", label) for template in templates] for label in labels]


def with_superclass(labels: Sequence[str], superclasses: Sequence[str]) -> list[list[str]]:
    """One prompt per label, such as "a photo of an apple, a type of fruit or vegetable."."""
    return [
        [f"a photo of {'an' if label[0] in 'aeiou' else 'a'} {label}, a type of {superclass}."]
        for label, superclass in zip(labels, superclasses, strict=True)
    ]


def prompt_set(
    name: str, classes: Sequence[str], words: Sequence[str] | None = None
) -> list[list[str]]:
    """The prompts for "paper", "superclass", one template, or a file with one a line.

    `words` stand in the prompts in place of the classes' own names.
    """
    words = words or classes
    if name.lower() == "paper":
        return fill(PAPER_TEMPLATES, words)
    if name.lower() == "superclass":
        if unknown := [label for label in classes if label not in SUPERCLASS]:
            raise InputError(f"{unknown[0]} has no superclass. Only CIFAR-100's classes have one.")
        return with_superclass(words, [SUPERCLASS[label] for label in classes])
    if os.path.isfile(path := user_path(name)):
        return fill(distinct_labels(read_lines(path)), words)
    if "{}" not in name:
        raise InputError(f"{name} is not paper, superclass, a file, or a template with {{}}.")
    return fill([name], words)


def prompt_sets(
    templates: list[str] | None, names: list[str] | None, classes: list[str], words: list[str]
) -> dict[str, list[list[str]]]:
    """The prompts to compare: the templates as one set, and then each named set."""
    sets = {}
    if templates:
        templates = distinct_labels(map(check_template, templates))
        name = templates[0] if len(templates) == 1 else f"{len(templates)} templates"
        sets[name] = fill(templates, words)
    for name in names or ([] if sets else ["paper"]):
        sets[name] = prompt_set(name, classes, words)
    return sets
