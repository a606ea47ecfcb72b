"""Label lists, templates and tables, as people type and save them."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliplab.data.labels import parse_labels, split_list
from cliplab.data.pairs import read_pairs
from cliplab.data.prompts import PAPER_TEMPLATES, fill, prompt_set
from cliplab.data.questions import read_questions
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


@pytest.mark.parametrize(
    "text",
    [
        'image,caption\nb.jpg,"A dog\nin/a.jpg,a cat\nb.jpg,a pipe of 12"',
        'caption;image\n"A dog;b.jpg\na pipe of 12";in/a.jpg',
        'image,caption\nb.jpg,"A dog\nmissing.jpg,a pipe of 12"',
        'image,caption\nb.jpg,"A dog\n\nin/a.jpg,a "good" cat',
    ],
)
def test_an_open_quote_is_named_by_its_line(tmp_path, text):
    with pytest.raises(InputError, match=r"line 2, .*quote"):
        pairs_from(tmp_path, text)


def test_a_table_may_stand_in_a_markdown_fence(tmp_path):
    assert pairs_from(tmp_path, "```csv\nimage,caption\nb.jpg,one\n```").captions == ["one"]


def test_a_caption_may_have_several_lines(tmp_path):
    pairs = pairs_from(tmp_path, 'image,caption\nb.jpg,"A dog,\nwet, as in b.jpg"')
    assert pairs.captions == ["A dog,\nwet, as in b.jpg"]


@pytest.mark.parametrize("name", ["gone.jpg", "x" * 300, "in"], ids=["gone", "too long", "folder"])
def test_a_missing_image_is_listed_and_left_out(tmp_path, capsys, name):
    pairs = pairs_from(tmp_path, f"image,caption\n{name},one\nb.jpg,two\n{name},three")
    assert (pairs.images[0].name, pairs.captions, pairs.image_ids) == ("b.jpg", ["two"], [0])
    (line,) = capsys.readouterr().err.splitlines()
    assert "line 2" in line and name in line


def test_a_missing_image_takes_its_answers_with_it(tmp_path):
    (tmp_path / "b.jpg").touch()
    (tmp_path / "q.csv").write_bytes(b"image,question,answer\na.jpg,what,cat\nb.jpg,who,dog")
    pairs = read_questions(tmp_path / "q.csv")
    assert (pairs.captions, pairs.answers) == (["who"], ["dog"])


def test_a_table_with_no_image_at_hand_says_where_paths_start(tmp_path):
    with pytest.raises(InputError, match="from the table's own folder"):
        pairs_from(tmp_path, "image,caption\na.jpg,one\nc.jpg,two")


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
