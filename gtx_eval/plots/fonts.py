"""Rendering of users' text in a figure: as plain text, in fonts that contain its characters."""

import re
import warnings
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

_DEFAULT_FAMILY = "DejaVu Sans"  # Bundled with matplotlib.
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


@cache
def _read_supported_characters(font_path: str) -> frozenset[str]:
    try:
        return frozenset(map(chr, font_manager.get_font(font_path).get_charmap()))
    except OSError, RuntimeError:
        # The font was uninstalled after matplotlib cached its path.
        return frozenset()


def _find_fallback_families(characters: set[str]) -> tuple[list[str], set[str]]:
    """Return installed font families for the `characters` that the default lacks, and the characters that none has."""
    missing_characters = characters - _read_supported_characters(font_manager.findfont(_DEFAULT_FAMILY))
    families = []
    for font in font_manager.fontManager.ttflist:
        if not missing_characters:
            break
        # Last Resort maps every character to a placeholder glyph.
        if "Last Resort" not in font.name and missing_characters & _read_supported_characters(font.fname):
            families.append(font.name)
            missing_characters -= _read_supported_characters(font.fname)
    return families, missing_characters


def apply_fonts(figure: Figure) -> Figure:
    """Disable TeX parsing in all text of `figure`, and add fallback fonts for scripts such as Chinese.

    Characters that no installed font contains are replaced by squares, with one warning.
    """
    artists = [artist for artist in figure.findobj(Text) if artist.get_text()]
    for artist in artists:
        artist.set(parse_math=False, usetex=False, text=_CONTROL_CHARACTER_PATTERN.sub(" ", artist.get_text()))
    characters = {character for artist in artists for character in artist.get_text()} - {"\n"}
    fallback_families, missing_characters = _find_fallback_families(characters)
    replacements = dict.fromkeys(map(ord, missing_characters), "\N{WHITE SQUARE}")
    for artist in artists:
        if not artist.get_text().isascii():
            artist.set_fontfamily([*artist.get_fontfamily(), _DEFAULT_FAMILY, *fallback_families])
            artist.set_text(artist.get_text().translate(replacements))
    if missing_characters:
        warnings.warn(
            f"No installed font has {''.join(sorted(missing_characters)[:5])!r}, so squares are drawn. Install one, "
            "such as Noto Sans CJK, and delete the font list in matplotlib's cache directory.",
            stacklevel=3,
        )
    return figure
