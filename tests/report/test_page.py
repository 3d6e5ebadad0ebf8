import base64
import re
from html.parser import HTMLParser

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.cbook import is_math_text

from lf2i_lightning.report.canvas import literal, panels
from lf2i_lightning.report.page import Section, write_page

MARKUP = '<script>alert("x")</script>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_text_stays_text_and_the_page_holds_its_figures(tmp_path):
    table = pd.DataFrame({MARKUP: [MARKUP], "number": [1 / 3], "unknown": [None]})
    section = Section(MARKUP, f"{MARKUP}\n\nχ²", {MARKUP: panels(1)[0]}, table)
    path, figure = write_page(tmp_path / "report.html", MARKUP, [section])
    page = Page(path)
    assert "script" not in page.tags
    assert page.text.count(MARKUP) == 7
    assert "χ²" in page.text
    assert "0.3333–" in page.text
    (image,) = [link for link in page.links if not link.startswith("#")]
    assert base64.b64decode(image.removeprefix("data:image/png;base64,")) == figure.read_bytes()


def test_figures_stay_in_their_folder_and_never_replace_each_other(tmp_path):
    sections = [Section("a", figures={"../a": panels(1)[0]}) for _ in range(2)]
    _, *figures = write_page(tmp_path / "report.html", "", sections)
    assert sorted(figures) == sorted((tmp_path / "figures").iterdir())
    assert len(set(figures)) == 2


def test_a_table_keeps_an_index_of_names(tmp_path):
    section = Section("a", table=pd.DataFrame({"count": [3]}, index=["giants"]))
    assert "giants3" in Page(write_page(tmp_path / "report.html", "", [section])[0]).text


@settings(derandomize=True, deadline=None)
@given(st.text("$\\{}_^a\n", max_size=80))
def test_no_label_is_read_as_mathtext(text):
    assert not is_math_text(literal(text))
    assert not re.search("\n", literal(text))
