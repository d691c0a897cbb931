import errno
import html
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.special
from playwright.sync_api import sync_playwright

import keras_cooc
from keras_cooc.data import Example
from keras_cooc.errors import CoocError
from keras_cooc.reports import page

ODD_NAMES = [
    "<script>document.title = 'ran'</script>",
    '"><img src=x.png>',
    "{{ 7 * 7 }}_&amp;",
    "=1+1",
    "../x",
    "ハシブトガラス",
    "W" * 150,
]


def words(file, section=None):
    """The text of a report, or of one section of it."""
    text = file.read_text(encoding="utf-8").split("<body>")[1]
    if section:
        text = text.split(f'<section id="{section}">')[1].split("</section>")[0]
    text = re.sub("<.*?>", " ", re.sub("</?(bdi|wbr)>", "", text))
    return " ".join(html.unescape(text).split())


@pytest.fixture(scope="module")
def colours(blobs, tmp_path_factory):
    """Ten photos, of which two red–blue ones are filed as red–green, and an unreadable file."""
    root = tmp_path_factory.mktemp("colours")
    filed = {"rg": ["lime"] * 4 + ["blue"] * 2, "rb": ["blue"] * 4}
    for row, (label, seconds) in enumerate(filed.items()):
        (root / label).mkdir()
        for n, second in enumerate(seconds):
            places = {"red": (40 + 90 * n, 60 + 100 * row), second: (500 - 70 * n, 300)}
            blobs(**places).save(root / label / f"{second}{n}.png")
    (root / "rb" / "broken.jpg").write_text("not a photo")
    return root


@pytest.fixture(scope="module")
def large_report(colour_model, blobs, history, tmp_path_factory):
    """A report on 200 classes, with odd names for the weakest, which every section shows."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("large")
    classes = ODD_NAMES + [f"{n:03}.Lesser_Spotted_Warbler" for n in range(len(ODD_NAMES), 200)]
    model = colour_model(classes)
    model.record = replace(model.record, history=history)
    photo = folder / os.fsdecode(b'"><script>caf\xe9.png')
    blobs(red=(100, 100), lime=(300, 200), blue=(500, 300)).save(photo)
    labels = np.repeat(range(200), 20)
    said = np.where((labels < len(ODD_NAMES)) & (rng.random(4000) < 0.8), labels ^ 1, labels)
    probabilities = scipy.special.softmax(rng.normal(0, 2, (4000, 200)) + 9 * np.eye(200)[said], 1)
    examples = [Example(photo, classes[label]) for label in labels]
    doubtful, note = probabilities.max(1) < 0.4, [f"About {ODD_NAMES[0]}."]
    evaluation = keras_cooc.Evaluation(classes, examples, probabilities, doubtful, note, note)
    page.write(folder / "report.html", model, evaluation, ODD_NAMES[0], 0.8)
    return folder / "report.html"


def test_the_report_tells_what_happened(colour_model, colours, tmp_path):
    file = tmp_path / "new" / "report.html"
    keras_cooc.evaluate(colour_model(), colours, report=file)
    assert "Accuracy 80.0% 95% interval: 49.0% to 94.3% Mean per class 83.3%" in words(file)
    assert re.search(r"1 unreadable photo skipped Cannot read \S+broken.jpg", words(file))
    assert words(file, "classes").endswith("rg 67% 4/6 rb ×2 rb 100% 4/4")
    assert "rg 2 of 6 mistaken Mistaken Recognised rb 0 of 4" in words(file, "confusions")
    assert sorted(re.findall(r"\w+\.png", words(file, "mistakes"))) == ["blue4.png", "blue5.png"]
    assert "rg taken for rb Maps 0 and 2" in words(file, "explanations")
    assert "no training curves" in words(file, "training")


def test_a_model_without_blocks_has_a_report_without_explanations(
    blockless_model, colours, tmp_path
):
    keras_cooc.evaluate(blockless_model, colours, report=tmp_path / "report.html")
    assert "Accuracy by class" in words(tmp_path / "report.html")
    assert "What the model looks at" not in words(tmp_path / "report.html")


def test_a_model_that_was_not_scored_says_so(colour_model, tmp_path):
    page.write(tmp_path / "report.html", colour_model(), None, "colours", None)
    assert "its accuracy is unknown" in words(tmp_path / "report.html")


def test_a_photo_that_has_vanished_does_not_cost_the_report(colour_model, tmp_path):
    model, gone = colour_model(), [Example(tmp_path / "gone.jpg", "rb")]
    evaluation = keras_cooc.Evaluation(model.classes, gone, np.eye(3)[:1], np.array([True]))
    page.write(tmp_path / "report.html", model, evaluation, "colours", None)
    assert "no longer readable" in words(tmp_path / "report.html", "mistakes")


def test_only_an_earlier_report_is_replaced(colour_model, colours, large_report, tmp_path):
    model, mine = colour_model(), tmp_path / "notes.html"
    mine.write_text("mine")
    for file in (mine, tmp_path, mine / "report.html"):
        with pytest.raises(CoocError, match=re.escape(str(file))):
            keras_cooc.evaluate(model, "data that is never looked for", report=file)
    assert mine.read_text() == "mine"

    shutil.copy(large_report, mine)
    keras_cooc.evaluate(model, colours, report=mine)
    assert "scored on 10 photos" in words(mine)


def test_fit_leaves_a_report_with_its_figures(tiny_model):
    figures, text = keras_cooc.load(tiny_model).record.figures, words(tiny_model / "report.html")
    assert f"Accuracy {figures['top1']:.1%}" in text
    assert f"Linear head {figures['linear_top1']:.1%}" in text
    assert "What the model looks at" in text


def test_fit_keeps_the_model_when_the_report_fails(
    tiny_photos, tiny_options, tmp_path, monkeypatch, caplog
):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(page, "staged", full_disk)
    model = keras_cooc.fit(tiny_photos, method="linear", out=tmp_path, **tiny_options)
    assert keras_cooc.load(tmp_path).classes == model.classes
    assert re.search("without its report.*No space left", caplog.text)


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_a_browser_shows_the_report_offline_wide_and_narrow(large_report):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, requests, problems = browser.new_page(offline=True), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: problems.append(message.text))
        tab.on("pageerror", lambda each: problems.append(each))
        tab.goto(large_report.as_uri())

        rows = tab.locator("#classes tbody th")
        assert rows.filter(visible=True).count() == 10
        for summary in tab.locator("summary").all():
            summary.click()
        assert rows.filter(visible=True).count() == 200
        assert set(ODD_NAMES) < set(rows.all_inner_texts())
        assert tab.title().startswith(ODD_NAMES[0])
        assert tab.locator("script").count() == 0
        assert tab.locator("#explanations article").count() == 4
        assert tab.locator("svg").count() == 5
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) > 30 and min(widths) > 0
        for width in (1280, 700, 320):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert [url for url in requests if not url.startswith("data:")] == [large_report.as_uri()]
    assert problems == []
    assert large_report.stat().st_size < 1_000_000
