import pytest
from matplotlib.text import Text


@pytest.fixture
def texts_of():
    """All the text of a figure, as it will be read."""

    def texts(figure):
        return {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)}

    return texts
