"""Label lists, templates and tables, as people type and save them."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliplab.data.labels import parse_labels, split_list
from cliplab.data.pairs import read_pairs
from cliplab.data.prompts import PAPER_TEMPLATES, fill, prompt_set
from cliplab.data.tables import read_table, write_table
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


def pairs_from(folder, text):
    (folder / "in").mkdir(exist_ok=True)
    for name in ("in/a.jpg", "b.jpg"):
        (folder / name).touch()
    (folder / "pairs.csv").write_bytes(text.encode())
    return read_pairs(folder / "pairs.csv")


@pytest.mark.parametrize(
    "text",
    [
        'image,caption\nin/a.jpg,"un, deux"\nb.jpg,été\nin/a.jpg,three\n',
        "\ufeffImage;CAPTION\r\nin\\a.jpg;un, deux\r\n;\r\n\r\nb.jpg;été\r\n./in/a.jpg;three",
        "Pets\n\nid\ttext\tFile name\n1\tun, deux\tin/a.jpg\n2\tété\tb.jpg\n3\tthree\tin/a.jpg",
        'sep=,\n image , caption ,,\nin/a.jpg, "un, deux",,\nb.jpg, été ,,\nin/a.jpg,three',
    ],
)
def test_pair_tables(tmp_path, text):
    pairs = pairs_from(tmp_path, text)
    assert [path.name for path in pairs.images] == ["a.jpg", "b.jpg"]
    assert (pairs.captions, pairs.image_ids) == (["un, deux", "été", "three"], [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("b.jpg,a dog", "no header"),
        ("image,caption\n", "no rows"),
        ("image,caption\nb.jpg,one, two", "line 2, has more cells"),
        ("image,caption\nb.jpg,one\nb.jpg,", "line 3, has no caption"),
        ("image,caption\nc.jpg,one", "line 2, names .*c.jpg"),
        ('image,caption\nb.jpg,"one\nb.jpg,two', "stray quote"),
        ("image,caption,Caption\nb.jpg,one,two", "2 columns"),
    ],
)
def test_bad_pair_tables(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        pairs_from(tmp_path, text)


CELLS = st.text("ab é,;\t|\"'\n", min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1), st.sampled_from(",;\t|"))
def test_any_table_survives(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["x", "y"], *rows])
    assert [cells for _, cells in read_table(path, {"x": (), "y": ()})] == rows


def test_written_text_is_no_formula(tmp_path):
    write_table(tmp_path / "out.csv", ["a", "b", "c"], [["=1+1", "@x", -2]])
    assert (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()[1] == '"\'=1+1","\'@x",-2'
