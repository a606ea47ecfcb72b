"""Font fallback: installed fonts for the characters that the default font lacks, as in Chinese."""

import functools
import importlib.util
import threading
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING

from cliplab.console import note

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ONE_THREAD = threading.RLock()  # sheets are drawn in threads, and one search serves them all


def default_font() -> Path:
    """Matplotlib's DejaVu Sans. Importing Matplotlib itself would take a second."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"


def fallback_fonts(text: str, warn: bool = True) -> dict[str, Path]:
    """A font for each character that the default font lacks. A note names those with no font."""
    # Control characters, spaces and variation selectors have no shape, so they need no font.
    drawn = {
        character
        for character in text
        if not character.isascii()
        and unicodedata.category(character) not in ("Cc", "Cf", "Cs", "Zl", "Zp")
        and "VARIATION" not in unicodedata.name(character, "")
    }
    with ONE_THREAD:
        lacking = frozenset(c for c in drawn if ord(c) not in default_code_points())
        fonts = search_fonts(lacking) if lacking else {}
        if warn and (missing := lacking - fonts.keys()):
            note_missing("".join(sorted(missing)[:8]))
    return fonts


@functools.cache
def default_code_points() -> set[int]:
    from fontTools.ttLib import TTFont  # it comes with Matplotlib

    with TTFont(default_font()) as font:
        return set(font.getBestCmap())


@functools.cache
def search_fonts(characters: frozenset[str]) -> dict[str, Path]:
    """The font that has the most of these characters is used first, for an even look."""
    from matplotlib.font_manager import findSystemFonts
    from matplotlib.ft2font import FT2Font

    ranked = []
    for file in findSystemFonts():  # Matplotlib's own list lacks fonts installed after it was made
        try:
            font = FT2Font(file)
        except (OSError, RuntimeError):
            continue
        # Bitmap emoji have one fixed size, and Last Resort has only a box for every character.
        if font.scalable and "lastresort" not in font.family_name.lower().replace(" ", ""):
            has = [character for character in characters if font.get_char_index(ord(character))]
            style = font.style_name != "Regular", "Sans" not in font.family_name
            ranked.append((-len(has), style, file, has))
    fonts: dict[str, Path] = {}
    for *_, file, has in sorted(ranked):
        for character in has:
            fonts.setdefault(character, Path(file))
    return fonts


@functools.cache
def note_missing(characters: str) -> None:
    """The cache makes this appear once, however many pictures have the same title."""
    note(
        f"No installed font can draw {characters}, so the picture shows boxes. Install a Noto font "
        "for that script, such as the package fonts-noto-cjk for Chinese, Japanese and Korean."
    )


def add_fallback_fonts(figure: "Figure", warn: bool = True) -> None:
    """Give every text in a finished figure the fonts that it needs."""
    from matplotlib.font_manager import fontManager, get_font
    from matplotlib.text import Text

    texts = figure.findobj(Text)
    fonts = fallback_fonts("".join(text.get_text() for text in texts), warn)
    for file in sorted(set(fonts.values())):
        if all(entry.fname != str(file) for entry in fontManager.ttflist):
            fontManager.addfont(file)
        family = get_font(file).family_name
        for text in texts:
            if family not in text.get_fontfamily():
                text.set_fontfamily([*text.get_fontfamily(), family])
