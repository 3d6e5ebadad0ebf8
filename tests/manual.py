"""The manual's sections and their code, by address, as in `api.md#procedure`."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def prose(text):
    """With its code blanked out, where `#` starts a comment and no heading."""
    return FENCED.sub(lambda code: " " * len(code[0]), text)


def headings(text):
    """Each heading's anchor, as GitHub spells it, with its depth and its place in the text."""
    for heading in re.finditer(r"^(#+) (.*)", prose(text), re.MULTILINE):
        anchor = re.sub(r"[^\w -]", "", heading[2].lower()).replace(" ", "-")
        yield anchor, len(heading[1]), heading.start()


def section(address):
    """With its subsections. An address with no anchor is the whole page."""
    page, _, wanted = address.partition("#")
    text = (ROOT / "docs" / page).read_text("utf-8")
    if not wanted:
        return text
    found = list(headings(text))
    ((depth, start),) = [(depth, start) for anchor, depth, start in found if anchor == wanted]
    ends = [place for _, other, place in found if place > start and other <= depth]
    return text[start : min(ends, default=None)]


def blocks(address, language="python"):
    return [code for kind, code in FENCED.findall(section(address)) if kind == language]
