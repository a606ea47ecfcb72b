"""Tables of pairs, as people save them."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliplab.data.pairs import read_pairs
from cliplab.data.questions import read_questions
from cliplab.data.tables import read_table, write_table
from cliplab.errors import InputError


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
