"""Reports as element trees, and data to put in them."""

import io
import json
import wave
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pyarrow as pa

from support.datasets import edit_manifest, write_dataset
from tfshard.format.manifest import BadRows
from tfshard.report import write_report
from tfshard.report.media import tensor_as_png


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag in ("img", "link", "meta"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def report_of(path, output, against=None):
    write_report(path, output, against=against)
    parser = _Parser()
    parser.feed(output.read_text("utf-8"))
    return parser.tree.close()


def text_of(element):
    return " ".join(filter(None, map(str.strip, element.itertext())))


def section(page, anchor):
    return page.find(f".//section[@id='{anchor}']")


def cards(page, anchor="features"):
    return {card.find(".//h3").text: card for card in section(page, anchor).iter("article")}


def png(width, height):
    return tensor_as_png(
        np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="u1")
    )


def wav(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes((np.sin(np.arange(int(8000 * seconds)) / 3) * 999).astype("<i2"))
    return file.getvalue()


def markup_dataset(folder, url):
    """Markup that would load `url`, wherever a page shows text. Returns that markup."""
    markup = f"\"'></title></style><img src={url}><script>ran=1</script>"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"><image href="{url}"/></svg>'.encode()
    columns = {
        markup: [markup, markup, None],
        "nested": [{markup: at} for at in range(3)],
        "drawing": [svg] * 3,
        f"image {markup}": [png(12, 9)] * 3,
    }
    write_dataset(folder, pa.record_batch(columns))
    entry = dict.fromkeys(["file", "place", "column", "reason", "text"], markup)
    (folder / "bad.jsonl").write_text(json.dumps(entry) + "\n")
    edit_manifest(folder, warnings=(markup,), bad_rows=BadRows(1, ("bad.jsonl",)), commit=markup)
    return markup
