"""Make every character of a report one that can be seen."""

import re

_UNSEEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
"""Control characters, those that reorder the text around them, and those that no file can hold."""


def visible(text: str) -> str:
    """Spell out each control character but the tab and the line break, as Python would."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Put text on one line, with single spaces."""
    return " ".join(visible(text).split())
