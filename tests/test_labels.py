"""Labels and templates, as people type and save them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliplab.data.labels import parse_labels, split_list
from cliplab.data.prompts import PAPER_TEMPLATES, fill, prompt_set
from cliplab.errors import InputError

LABELS = ["a dog's toy", "café"]


@pytest.mark.parametrize(
    "text",
    [
        """["a dog's toy", 'café']""",
        "['a dog's toy','café']",
        "[a dog's toy,café]",
        "a dog's toy, café,",
        "a dog's toy; café",
        "[“a dog's toy”, “café”]",
        "a dog's toy\ncafé",
        "a dog's toy, café, CAFÉ, cafe\u0301, a dog\u2019s toy, a  dog's toy",
    ],
)
def test_typed_labels(text):
    assert parse_labels(text) == LABELS


@pytest.mark.parametrize(
    "text",
    [
        "a dog's toy\ncafé\n",
        "\ufeffa dog's toy\r\n\r\n  café  ",
        '"a dog\'s toy";;\n;;\n"café";;\n',
        "a dog's toy, café\n",
        "sep=,\n# Exported today\nMy things\n\nLabel\na dog's toy\ncafé",
        json.dumps(LABELS, indent=2),
    ],
)
def test_label_files(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert parse_labels(str(tmp_path / "labels.txt")) == LABELS


@given(st.lists(st.text(min_size=1), min_size=1), st.sampled_from([repr, json.dumps]))
def test_any_python_or_json_list_survives(labels, spell):
    assert split_list(spell(labels)) == labels


@given(st.text())
def test_any_text_gives_labels_or_a_message(text):
    try:
        labels = parse_labels(text)
    except InputError:
        return
    assert all(label == label.strip() != "" for label in labels)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "no labels"),
        (" , ", "no labels"),
        ("lables.txt", "does not exist"),
        (",".join(map(str, range(50_001))), "50,000"),
    ],
    ids=range(4),
)
def test_bad_labels(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_labels(text)


def test_commas_in_a_label_file(tmp_path):
    (tmp_path / "one.txt").write_text("tench, Tinca tinca\ngoldfish")
    assert parse_labels(str(tmp_path / "one.txt")) == ["tench, Tinca tinca", "goldfish"]
    (tmp_path / "two.txt").write_text("0,tench\n1,goldfish")
    with pytest.raises(InputError, match="several columns"):
        parse_labels(str(tmp_path / "two.txt"))


def labels_from(folder, text, name="labels.txt"):
    (folder / name).write_bytes(text.encode())
    return parse_labels(str(folder / name))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"0": "cat", "1": "dog"},
        {"10": "dog", "9": "cat"},
        {"dog": 1, "cat": 0},
        {"hidden_size": 768, "id2label": {"0": "cat", "1": "dog"}},
        {"0": ["n02123045", "cat"], "1": ["n02084071", "dog"]},
        {"labels": ["cat", "dog"]},
        {"categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]},
    ],
)
def test_a_json_dict_gives_its_labels_in_order_of_id(tmp_path, document, indent):
    assert labels_from(tmp_path, json.dumps(document, indent=indent), "a.json") == ["cat", "dog"]


def test_a_python_dict_gives_its_labels(tmp_path):
    text = "{0: 'tench, Tinca tinca',\n 1: 'goldfish'}"
    assert labels_from(tmp_path, text) == ["tench, Tinca tinca", "goldfish"]


@given(st.lists(st.text(), min_size=1, unique=True))
def test_any_dict_of_ids_survives(labels):
    assert split_list(json.dumps(dict(enumerate(labels)))) == labels
    assert split_list(json.dumps({label: i for i, label in enumerate(labels)})) == labels


@pytest.mark.parametrize(
    "text",
    [
        '{"cat": "a small animal", "dog": "a loyal animal"}',
        '{\n"0": "cat",\n"1": "do',
        '{"name": "cat"}\n{"name": "dog"}',
        '[["cat", 0], ["dog", 1]]',
        "labels = ['cat', 'dog']",
        '[\n"cat",\n"dog"',
    ],
)
def test_brackets_never_become_labels(tmp_path, text):
    with pytest.raises(InputError, match=r"Cannot tell|unmatched bracket"):
        labels_from(tmp_path, text)


def test_a_comment_may_stand_above_json(tmp_path):
    assert labels_from(tmp_path, '// exported\n{"0": "cat", "1": "dog"}') == ["cat", "dog"]


def test_a_list_within_other_text_is_refused(tmp_path):
    with pytest.raises(InputError, match="Keep only the list"):
        labels_from(tmp_path, 'labels = [\n"cat",\n"dog",\n]')


def test_a_label_with_a_line_break_is_refused(tmp_path):
    with pytest.raises(InputError, match="quote that is not closed"):
        labels_from(tmp_path, '"fire\ntruck"\ndog')


def test_a_quoted_empty_row_may_follow_a_title(tmp_path):
    assert labels_from(tmp_path, 'pets\n""\nlabel\ncat\ndog', "a.csv") == ["cat", "dog"]


def test_an_underlined_title_gets_a_message(tmp_path):
    with pytest.raises(InputError, match='"pets" could be a label'):
        labels_from(tmp_path, "pets\n====\ncat\ndog")


def test_a_yaml_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a text or JSON file"):
        labels_from(tmp_path, "nc: 2\nnames:\n  0: cat\n  1: dog", "data.yaml")


@pytest.mark.parametrize(
    "heading",
    ["species", "Breed", "label_name", "Labels:", "## Pets", "My things\nLabel", "pets\n\nclass"],
)
def test_a_header_is_skipped_with_its_title(tmp_path, heading):
    assert labels_from(tmp_path, f"{heading}\ncat\ndog") == ["cat", "dog"]


@pytest.mark.parametrize(
    "title", ["pets\n", "Farm animals", "What lives in my house", "pet list", "pets:", "name"]
)
def test_a_possible_title_gets_a_message(tmp_path, title):
    with pytest.raises(InputError, match=f'"{title.strip()}" could be a label'):
        labels_from(tmp_path, f"{title}\ncat\ndog")


def test_a_header_word_among_labels_gets_a_message(tmp_path):
    with pytest.raises(InputError, match='"label" could be a label'):
        labels_from(tmp_path, "bottle\nlabel\ncap")


def test_every_line_below_a_first_line_header_is_a_label(tmp_path):
    assert labels_from(tmp_path, "label\nbottle\nlabel\ncap") == ["bottle", "label", "cap"]


@pytest.mark.parametrize(
    "labels",
    [
        ["person", "bicycle", "traffic light"],
        ["German shepherd", "poodle", "beagle"],
        ["Cats", "Dogs", "Birds"],
        ["animal", "vehicle", "plant"],
        ["bottle", "label"],
        ["1 dog", "2 dogs", "3 dogs"],
        ["first name", "last name", "date"],
        ["[unknown]", "cat", "dog"],
    ],
)
@pytest.mark.parametrize("between", ["\n", "\n\n"])
def test_a_plain_file_gives_every_line(tmp_path, labels, between):
    assert labels_from(tmp_path, between.join(labels), "coco.names") == labels


@pytest.mark.parametrize(
    "text", ["- cat\n- dog", "1. cat\n2. dog", "0: cat\n1: dog", "n02123045 cat\nn02084071 dog"]
)
def test_bullets_and_ids_are_no_part_of_a_label(tmp_path, text):
    assert labels_from(tmp_path, text) == ["cat", "dog"]


def test_numbers_that_could_be_ids_get_a_message(tmp_path):
    with pytest.raises(InputError, match="number at the start"):
        labels_from(tmp_path, "0 cat\n1 dog")


@pytest.mark.parametrize(
    "text", ["data/coco.names", "coco.names", "./things", "~/no things", r"data\things", "a/b.dict"]
)
def test_a_missing_path_is_no_label(text):
    with pytest.raises(InputError, match="No such file"):
        parse_labels(text)


def test_a_missing_name_in_a_real_folder_is_no_label(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="No such file"):
        parse_labels("data/things")


@pytest.mark.parametrize(
    "label", ["AC/DC", "cat/dog", "St. Bernard", "node.js", "1/2.5", "w/o a.m."]
)
def test_a_label_may_hold_a_slash_or_a_dot(label):
    assert parse_labels(label) == [label]


@pytest.mark.parametrize(
    "text", ["'cat,dog'", "'[cat,dog]'", "'['cat','dog']'", "'cat','dog'", "“cat, dog”"]
)
def test_quotes_that_a_shell_passes_on_are_removed(text):
    assert parse_labels(text) == ["cat", "dog"]


def test_a_quoted_path_is_read(tmp_path):
    labels_from(tmp_path, "cat\ndog")
    assert parse_labels(f"'{tmp_path / 'labels.txt'}'") == ["cat", "dog"]


def test_a_null_character_after_a_tilde_is_no_path():
    assert parse_labels("~\0, dog") == ["~\0", "dog"]


def test_chinese_commas_separate_labels():
    assert parse_labels("猫\uff0c狗") == ["猫", "狗"]


@pytest.mark.parametrize("text", ['["a {}", "the {}"]', "- a {}\n- the {}"])
def test_a_template_file_may_be_a_json_or_bulleted_list(tmp_path, text):
    (tmp_path / "templates.txt").write_bytes(text.encode())
    assert prompt_set(str(tmp_path / "templates.txt"), ["cat"]) == [["a cat", "the cat"]]


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "labels.txt").write_text("café\nthé", encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        parse_labels(str(tmp_path / "labels.txt"))


def test_templates(tmp_path):
    assert len(set(PAPER_TEMPLATES)) == 18
    assert fill(["{}", "{x} {} {0}"], ["a {}"]) == [["a {}", "{x} a {} {0}"]]
    assert prompt_set("superclass", ["apple"]) == [
        ["a photo of an apple, a type of fruit or vegetable."]
    ]
    (tmp_path / "two.txt").write_text('a {}\n\n"a {}, up close"\n')
    assert prompt_set(str(tmp_path / "two.txt"), ["cat"]) == [["a cat", "a cat, up close"]]
    with pytest.raises(InputError, match="has no"):
        fill(["a photo"], ["cat"])
