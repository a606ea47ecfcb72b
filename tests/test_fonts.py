import io

import numpy as np
import pytest
from conftest import python
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

from cliplab.commands.pictures import save_picture
from cliplab.evaluate import fonts
from cliplab.evaluate.charts import new_chart
from cliplab.evaluate.sheet import contact_sheet

WHITE = Image.new("RGB", (8, 8), "white")


@pytest.fixture(autouse=True)
def only_one_font(tmp_path, monkeypatch):
    """The only installed font has one character, 猫, and draws it as a solid square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in (0, 900), (900, 900), (900, 0):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap({ord("猫"): "square"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": tmp_path.name, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "square.ttf")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "square.ttf")])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    fonts.search_fonts.cache_clear()
    fonts.note_missing.cache_clear()


def has_solid_square(picture):
    is_black = np.asarray(picture.convert("L")) < 30
    return np.lib.stride_tricks.sliding_window_view(is_black, (9, 9)).all(axis=(2, 3)).any()


def titled_chart(title):
    figure, axes = new_chart()
    axes.set_title(title)
    return figure


def test_a_sheet_falls_back_on_an_installed_font():
    assert has_solid_square(contact_sheet([WHITE], ["a 猫"]))


def test_latin_letters_keep_their_font_beside_chinese():
    mixed, latin = (contact_sheet([WHITE], [title]) for title in ("a long word 猫", "a long word"))
    assert mixed.crop((0, 0, 80, 294)) == latin.crop((0, 0, 80, 294))


def test_a_saved_chart_falls_back_on_an_installed_font(tmp_path):
    assert has_solid_square(Image.open(save_picture(titled_chart("a 猫"), tmp_path / "a.png")))


def test_a_figure_for_a_notebook_can_get_the_fonts_too():
    figure, file = titled_chart("a 猫"), io.BytesIO()
    fonts.add_fallback_fonts(figure)
    figure.savefig(file)
    assert has_solid_square(Image.open(file))


def test_one_line_says_which_font_to_install(capsys):
    for _ in range(3):
        contact_sheet([WHITE], ["犬"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "犬" in line
    assert "fonts-noto-cjk" in line


def test_latin_titles_do_not_import_matplotlib():
    code = (
        "import sys; from PIL import Image; import cliplab.commands.pictures;"
        "from cliplab.evaluate.sheet import contact_sheet;"
        r"contact_sheet([Image.new('RGB', (8, 8))], ['caf\xe9 \u2013 dog\u2019s']);"
        "print('matplotlib' in sys.modules)"
    )
    assert python("-c", code).out == "False\n"
