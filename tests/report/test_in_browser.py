import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pytest

from support.browser import chromium
from support.datasets import write_dataset
from support.reports import markup_dataset, png, wav
from tfshard.report import write_report
from tfshard.schemas import Feature, Schema, Tensor

pytestmark = pytest.mark.full

IMAGE_SIZES = """Promise.all([...document.images].map(
    async image => (await image.decode(), [image.naturalWidth, image.naturalHeight])))"""


@pytest.fixture(scope="module")
def tab():
    with chromium() as tab:
        yield tab


@pytest.fixture
def server(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def visit(tab, server, tmp_path):
    def visit(path, against=None, **window):
        write_report(path, tmp_path / "report.html", against=against)
        tab.visit(f"{server.url}/report.html", **window)

    return visit


def test_images_decode_and_sound_loads(tab, server, visit, tmp_path):
    write_dataset(tmp_path / "d", pa.record_batch({"image": [png(20, 10)], "clip": [wav(0.5)]}))
    visit(tmp_path / "d")
    assert tab.evaluate(IMAGE_SIZES) == [[20, 10]]
    duration = """new Promise((resolve, reject) => {
        const audio = document.querySelector("audio[controls]");
        audio.oncanplay = () => resolve(audio.duration);
        audio.onerror = () => reject(audio.error.message);
        audio.preload = "auto";
        audio.load();
    })"""
    assert tab.evaluate(duration) == pytest.approx(0.5)
    assert tab.requested() == [f"{server.url}/report.html"]


def test_a_tensor_is_shown_with_its_own_pixels(tab, visit, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(1, 9, 11, 3), dtype="u1")
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(pixels)
    feature = Feature(
        "x", pa.fixed_shape_tensor(pa.uint8(), [9, 11, 3]), Tensor("uint8", (9, 11, 3))
    )
    column = pa.ExtensionArray.from_storage(feature.type, column.storage)
    write_dataset(tmp_path / "d", pa.record_batch({"x": column}), Schema((feature,)))
    visit(tmp_path / "d")
    drawn = tab.evaluate("""{
        const context = new OffscreenCanvas(11, 9).getContext("2d");
        context.drawImage(document.images[0], 0, 0);
        [...context.getImageData(0, 0, 11, 9).data]
    }""")
    assert np.reshape(drawn, (9, 11, 4))[..., :3].tolist() == pixels[0].tolist()


def test_real_jpegs_decode(tab, visit, corpus):
    visit(corpus / "tfrecord/t2r_pose_images.tfrecord")
    assert tab.evaluate(IMAGE_SIZES) == [[64, 64]] * 12


def test_markup_in_data_stays_text_even_without_the_policy(tab, server, visit, tmp_path):
    markup = markup_dataset(tmp_path / "<b>d", f"{server.url}/x")
    tab.call("Page.setBypassCSP", enabled=True)
    try:
        visit(tmp_path / "<b>d", against=tmp_path / "<b>d")
    finally:
        tab.call("Page.setBypassCSP", enabled=False)
    anchors = "comparison", "warnings", "bad-rows", "features", "missing-values", "sample-records"
    for anchor in anchors:
        assert markup in tab.evaluate(f"document.getElementById('{anchor}').textContent")
    assert tab.evaluate("[typeof ran, document.scripts.length]") == ["undefined", 0]
    assert tab.evaluate("document.querySelector('h1').textContent") == "<b>d"
    assert tab.evaluate(IMAGE_SIZES) == [[12, 9]] * 3
    assert tab.requested() == [f"{server.url}/report.html"]
    assert server.paths == ["/report.html"]


def test_the_policy_forbids_the_network(tab, server, visit, tmp_path):
    write_dataset(tmp_path / "d", pa.record_batch({"x": [1]}))
    (tmp_path / "x.png").write_bytes(png(8, 8))
    visit(tmp_path / "d")
    load = """new Promise(resolve => Object.assign(new Image(), {
        onload: () => resolve("loaded"), onerror: () => resolve("refused"), src: "/x.png"}))"""
    assert tab.evaluate(load) == "refused"
    assert server.paths == ["/report.html"]


def test_it_fits_a_narrow_window_in_light_and_dark(tab, visit, tmp_path):
    columns = {
        f"{'long_name' * 9}{at}": [f"{'word' * 40}{n}" for n in range(20)] for at in range(3)
    }
    write_dataset(tmp_path / "d", pa.record_batch(columns | {"x": [None, *range(19)]}))
    brightness = {}
    for scheme in ("light", "dark"):
        visit(tmp_path / "d", tmp_path / "d", width=360, scheme=scheme)
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        colour = "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)"
        brightness[scheme] = np.mean(tab.evaluate(colour))
    assert brightness["dark"] < 50 < 200 < brightness["light"]
