"""`eval --class_names`: words for classes, from files as people have them."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliplab.data.class_names import class_words
from cliplab.errors import InputError

FOLDERS = ["n01440764", "n01443537"]


def words_from(folder, text, classes=FOLDERS):
    (folder / "names.txt").write_text(text, encoding="utf-8")
    return class_words(classes, folder / "names.txt")


@pytest.mark.parametrize(
    "text",
    [
        "n01440764,tench\nn01443537,gold fish",
        "\ufeffClass;Name\r\n\r\nN01440764; tench\r\nn01443537;gold fish;\r\n",
        "My ImageNet names\n\nname\tclass\tnotes\ntench\tn01440764\tx\ngold fish\tn01443537",
        "n01440764 tench, Tinca tinca\nn01443537 gold fish, Carassius auratus\nn01484850 shark",
        '{"0": ["n01440764", "tench"], "1": ["n01443537", "gold_fish"]}',
        '{"n01440764": "tench", "n01443537": "gold fish"}',
    ],
    ids=["plain", "spreadsheet", "title and other columns", "synsets", "class index", "dict"],
)
def test_each_form_gives_the_same_words(tmp_path, text):
    assert words_from(tmp_path, text) == ["tench", "gold fish"]


def test_a_class_without_a_row_keeps_its_name_and_a_stray_row_is_named(tmp_path, capsys):
    found = words_from(tmp_path, "Maple_Tree,acer\nrya,stingray", ["maple tree", "ray"])
    assert found == ["acer", "ray"] and "rya" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n01440764,tench", "such as n01443537"),
        ("tench\ngoldfish", "No row"),
        ("n01440764,tench,Tinca tinca", "has 2 names"),
        ("n01440764,\nn01443537,goldfish", "has 0 names"),
        ("n01440764,tench\nn01440764,carp", "two names"),
        ('{"n01440764": null}', "must map each class to a text"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        words_from(tmp_path, text)


@given(
    st.lists(st.from_regex(r"[a-z][a-z,;'\"é]{0,8}", fullmatch=True), min_size=2, max_size=2),
    st.sampled_from(",;\t|"),
)
def test_words_survive_any_csv_writer(tmp_path_factory, words, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(zip(["cat", "dog"], words, strict=True))
    assert words_from(tmp_path_factory.getbasetemp(), text.getvalue(), ["cat", "dog"]) == words


def test_an_imagenet_folder_scores_as_one_with_words(run, class_folder, tiny_file, tmp_path):
    flags = ("eval", f"--dataset={class_folder}", f"--model={tiny_file}", "--json")
    expected = json.loads(run(*flags).out)["per_class"]
    rows = ""
    for i, folder in enumerate(sorted(class_folder.iterdir())):
        rows += f"n0000000{i},{folder.name.replace('_', ' ')}\n"
        folder.rename(folder.with_name(f"n0000000{i}"))
    assert "--class_names=FILE" in run(*flags).err
    (tmp_path / "names.csv").write_text(rows, encoding="utf-8")
    ran = run(*flags, f"--class_names={tmp_path / 'names.csv'}")
    assert json.loads(ran.out)["per_class"] == expected


def test_two_classes_with_one_name_stay_apart(run, class_folder, tiny_file, tmp_path):
    (tmp_path / "names.csv").write_text("=red,crane\nbleu_été,crane", encoding="utf-8")
    flags = (f"--dataset={class_folder}", f"--model={tiny_file}", "--json")
    ran = run("eval", *flags, f"--class_names={tmp_path / 'names.csv'}")
    assert {"crane (=red)", "crane (bleu été)"} < set(json.loads(ran.out)["per_class"])
    assert "cannot tell them apart" in ran.err
