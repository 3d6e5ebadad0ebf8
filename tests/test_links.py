"""Every link of the manual, and every page that the source or a config names, leads somewhere."""

import re

import pytest

from tests.manual import ROOT, headings, prose

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
FOLDERS = ["lf2i_lightning", "conf", "benchmarks", "tools", ".ci"]


def anchors(page):
    return [anchor for anchor, _, _ in headings(page.read_text("utf-8"))]


def resolves(address, origin):
    name, _, anchor = address.partition("#")
    target = origin.parent / name if name else origin
    return target.exists() and (not anchor or anchor in anchors(target))


def links(page):
    return re.findall(r"\]\((?!https?://)([^)]*)\)", prose(page.read_text("utf-8")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_resolve_and_its_anchors_are_unambiguous(page):
    assert [link for link in links(page) if not resolves(link, page)] == []
    assert len(set(anchors(page))) == len(anchors(page))


def test_the_pages_that_files_name_exist():
    files = [*PAGES, *ROOT.glob("*.py"), ROOT / "pyproject.toml"]
    files += [path for name in FOLDERS for path in (ROOT / name).rglob("*") if path.is_file()]
    named = {
        (path.name, address.decode())
        for path in files
        if path.suffix != ".pyc"
        for address in re.findall(rb"(?<![\w/])docs/[\w-]+\.\w+(?:#[\w-]+)?", path.read_bytes())
    }
    assert named
    assert [found for found in named if not resolves(found[1], ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= listed


def test_a_missing_page_or_anchor_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `run`'s end\n```sh\n# comment\n```\n[a](#the-runs-end) [b](#comment) [c](b.md)"
    )
    assert [resolves(link, page) for link in links(page)] == [True, False, False]
