"""The pages in a real browser: Chromium from PATH, driven by Playwright."""

import csv
import re
import shutil
from contextlib import ExitStack

import pytest

from dgl_textssl.report.explanation import explanation_page
from dgl_textssl.report.markup import notebook_frame
from dgl_textssl.report.mistakes import Outcome
from tests.report.pages import COVERAGE, MARKUP, attention_data, comparison, explanation_data, pair_data, report

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
playwright = pytest.importorskip("playwright.sync_api")

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TEXT = "Oil rose again\nExxon bid for it\nShares fell"
EDGES = [(0, 3, 1, 0.5), (0, 7, 1, 0.125), (4, 8, 2, 0.25)]
LONG = "\n".join(" ".join(f"w{row}x{i}" for i in range(20)) for row in range(100))
CONTROL = re.compile(r"- '?(button|slider|checkbox|combobox)")
# What scrolls sideways, the names that break inside a word, and the plots' labels that are small or off the screen.
LAYOUT_FAULTS = """() => {
  const visible = (selector) => [...document.querySelectorAll(selector)].filter((x) => x.checkVisibility());
  const scrolls = (x) => x.scrollWidth > x.clientWidth + 1;
  const isBroken = (node) => [...node.data.matchAll(/\\p{L}+/gu)].some((word) => {
    const range = new Range();
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    return range.getClientRects().length > 1;
  });
  const isIllegible = (x) => {
    const box = x.getBoundingClientRect();
    return box.height < 12 || box.left < 0 || box.right > innerWidth;
  };
  return [
    ...visible("html, section, .scroll, #attention > div").filter(scrolls).map((x) => `scrolls: ${x.id || x.tagName}`),
    ...visible("bdi").flatMap((x) => [...x.childNodes]).filter((x) => x.data && isBroken(x)).map((x) => x.data),
    ...visible("svg text").filter(isIllegible).map((x) => `illegible: ${x.textContent}`),
  ];
}"""


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def press(page, *keys):
    """Returns the text of what then has the focus."""
    for key in keys:
        page.keyboard.press(key)
    return page.locator(":focus").inner_text()


@pytest.fixture(scope="module")
def tab():
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=CHROMIUM, args=QUIET) as browser,
    ):
        yield browser.new_context(offline=True).new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page. Afterwards it must have asked for nothing but itself, and have logged no error."""
    path, events = tmp_path / "page.html", []

    def opened(html, width=1200):
        path.write_text(html, "utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.mouse.move(0, 0)
        tab.goto(path.as_uri())
        settle(tab)
        return tab

    def record(event):
        events.append(getattr(event, "url", event))

    with ExitStack() as stack:
        for kind in "request", "console", "pageerror":
            tab.on(kind, record)
            stack.callback(tab.remove_listener, kind, record)
        yield opened
    assert set(events) == {path.as_uri()}


def arcs(page, group="resting"):
    """The layers of the arcs that can be seen in the text."""
    found = page.locator(f"#arcs .{group} [data-edge]:visible")
    return sorted(found.evaluate_all("all => all.map(arc => +arc.dataset.edge)"))


def test_arcs_join_their_words_and_are_filtered_by_layer_and_score(show):
    page = show(explanation_page(explanation_data(TEXT, edges=EDGES)))
    assert arcs(page) == [1, 1, 2]
    widths = page.locator("#arcs .arc").evaluate_all("all => all.map(arc => +arc.getAttribute('stroke-width'))")
    assert widths[0] > widths[1] > widths[2]
    head, word = page.locator("#arcs .head").first.bounding_box(), page.locator(".w").nth(3).bounding_box()
    assert word["x"] < head["x"] < word["x"] + word["width"] and abs(head["y"] + head["height"] - word["y"]) < 2
    page.get_by_label("Layer 1").uncheck()
    assert arcs(page) == [2]
    page.get_by_label("Layer 1").check()
    page.locator("#limit").fill("1")
    assert arcs(page) == [1] and page.inner_text("#drawn") == "1 of 3 arcs"
    page.get_by_label("Window").check()
    assert arcs(page) == [0] * 6 + [1]


def test_pointing_at_a_word_shows_its_edges_alone(show):
    page = show(explanation_page(explanation_data(TEXT, edges=EDGES)))
    page.locator(".w").first.hover()
    assert arcs(page) == [] and arcs(page, "pointed") == [1, 1]
    assert page.locator(".w.linked").all_inner_texts() == ["Exxon", "Shares"]
    assert page.locator("#tip bdi").all_inner_texts()[:4] == [
        "Oil",
        "−1.000",
        "to \u2068Exxon\u2069 (sentence 2)",
        "0.50",
    ]
    assert page.locator("circle.active").get_attribute("data-node") == "0"
    page.mouse.move(0, 0)
    assert arcs(page) == [1, 1, 2] and page.is_hidden("#tip")
    page.locator(".w").nth(4).click()
    page.mouse.move(0, 0)
    assert page.locator(".w.linked").all_inner_texts() == ["fell"]
    page.keyboard.press("Escape")
    assert arcs(page, "pointed") == []


def test_the_window_is_explained_and_drawn_only_when_it_is_ticked(show):
    page = show(explanation_page(explanation_data(TEXT)))
    assert "Tick Window to see the fixed edges" in page.inner_text("section:has(#text)")
    page.locator(".w").nth(1).hover()
    assert arcs(page, "pointed") == []
    page.get_by_label("Window").check()
    page.locator(".w").nth(1).hover()
    assert arcs(page, "pointed") == [0, 0]


def test_an_arc_is_drawn_from_the_occurrence_that_is_pointed_at(show):
    data = explanation_data("oil rose and then oil fell\nShares", edges=[(0, 6, 1, 0.5), (6, 0, 2, 0.5)])
    data["words"][4]["node"], data["static_edges"] = 0, []
    page = show(explanation_page(data))
    for number in 0, 4:
        word = page.locator(".w").nth(number)
        word.hover()
        sent, received = (page.locator(f"#arcs .pointed .layer{layer} .arc").get_attribute("d") for layer in (1, 2))
        box = word.bounding_box()
        middle = box["x"] + box["width"] / 2 - page.locator("#text").bounding_box()["x"]
        assert [float(sent[1:].split()[0]), float(received.split()[-2])] == pytest.approx([middle] * 2, abs=1)


# While the page is laid out for paper, notes the word that each arrowhead touches.
WATCH_PRINTING = """() => matchMedia("print").addEventListener("change", ({ matches }) => {
  if (!matches) return;
  const touches = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom + 2 && b.top < a.bottom + 2;
  const words = [...document.querySelectorAll(".w")];
  const wordAt = (head) => words.findLast((x) => touches(head.getBoundingClientRect(), x.getBoundingClientRect()));
  const isShown = (head) => touches(head.getBoundingClientRect(), head.closest("svg").getBoundingClientRect());
  window.printed = [...document.querySelectorAll("#text .head")].filter(isShown).map((x) => wordAt(x)?.textContent);
})"""


def test_in_a_pdf_the_arcs_point_at_their_words(show):
    targets = [39, 457, 1018, 1999]
    page = show(explanation_page(explanation_data(LONG, edges=[(0, i, 1, 0.5) for i in targets])), 1400)
    page.evaluate(WATCH_PRINTING)
    page.pdf(format="A4")
    assert set(page.evaluate("printed")) == {f"w{i // 20}x{i % 20}" for i in targets}
    assert arcs(page) == [1] * 4 and page.locator(".strip, .paper").count() == 0


def test_the_page_says_where_the_sentence_part_stopped_reading(show):
    page = show(explanation_page(explanation_data(TEXT) | {"sentence_part_end": TEXT.index("for")}))
    assert page.locator("#stop + .w").inner_text() == "for" and "stops reading" in page.inner_text("#stop")
    assert "not its last 4 words" in page.inner_text("main")
    page = show(explanation_page(explanation_data(TEXT) | {"sentence_part_end": len(TEXT)}))
    assert "sentence part" not in page.inner_text("main")


def test_probabilities_that_are_not_calibrated_say_so(show):
    outcomes = [Outcome([""], ["a"], ["b"], 0.9999)]
    for calibrated in True, False:
        explained = explanation_page(attention_data() | {"calibrated": calibrated})
        for html in explained, report(outcomes, calibrated=calibrated):
            assert ("not calibrated" in show(html).inner_text("header")) != calibrated


def is_blue(page, word):
    tint = page.locator(".w").nth(word).evaluate("word => getComputedStyle(word).backgroundImage")
    red, _, blue = map(int, tint.split("rgba(")[1].split(",")[:3])
    return blue > red


def tip(page):
    return page.locator("#tip bdi:visible").all_inner_texts()


def test_clicking_the_runner_up_switches_the_shading_and_the_word_lists(show):
    page = show(explanation_page(explanation_data(TEXT, labels=["crude", "acq"], predicted=1)))

    def state():
        top, pressed = (page.locator(f"{x} bdi").first.inner_text() for x in (".top:visible", "[aria-pressed=true]"))
        return is_blue(page, 0), is_blue(page, 4), top, pressed, page.input_value("#class")

    assert state() == (False, True, "bid", "crude", "0")
    page.locator("#classes").get_by_text("acq").click()
    assert state() == (True, False, "oil", "acq", "1")
    page.select_option("#class", label="crude")
    assert state() == (False, True, "bid", "crude", "0")


def test_a_repeated_word_shows_its_sum_and_its_occurrences(show):
    page = show(explanation_page(explanation_data("App broke\nmy app", values=[-0.1, 1, 0, -0.2])))
    button = page.locator("#words button", has_text="app")
    assert button.inner_text().split() == ["app", "×2", "−0.30"]
    button.click()
    assert page.locator(".w.active").all_inner_texts() == ["App", "app"]
    assert tip(page)[1:] == ["sum of 2 occurrences", "−0.300", "in sentence 1", "−0.100", "in sentence 2", "−0.200"]
    page.locator(".w").first.click()
    assert tip(page) == ["App", "−0.100", "sum of 2 occurrences", "−0.300"]


def test_all_of_a_words_edges_can_be_opened(show):
    text = "hub\n" + " ".join(f"w{i}" for i in range(20))
    page = show(explanation_page(explanation_data(text, edges=[(0, i, 1, 1 / i) for i in range(1, 21)])))
    page.locator(".w").first.hover()
    assert tip(page)[-1] == "Click for 15 more edges"
    page.locator(".w").first.click()
    page.locator(".w").nth(1).hover()
    page.get_by_text("15 more edges").click()
    assert len(tip(page)) == 2 + 2 * 20 and "w19" in tip(page)[-2]


def test_the_keyboard_reaches_the_words_and_every_control_has_a_name(show):
    edges = [(0, i, 1, 1 / i) for i in range(3, 9)]
    page = show(explanation_page(explanation_data(TEXT, edges=edges)))
    page.get_by_role("slider", name="Number of arcs to draw").focus()
    assert press(page, "Tab") == tip(page)[0] == "Oil" and press(page, "Tab") == tip(page)[0] == "rose"
    assert press(page, "ArrowDown") == "Exxon" and press(page, "ArrowLeft") == "again"
    assert press(page, "ArrowLeft", "ArrowLeft", "Enter", "Enter") == "1 more edge" and "fell" in tip(page)[-2]
    assert press(page, "Escape") == "Oil" and page.is_hidden("#tip")
    controls = [line for line in page.locator("main").aria_snapshot().splitlines() if CONTROL.search(line)]
    assert len(controls) > 15 and all('"' in line for line in controls)


def test_a_pair_is_two_named_texts_with_a_divider(show):
    data = pair_data("Oil rose\nIt fell.", "- Tea rose\nIt sank\nTwice", edges=[(1, 5, 1, 0.5)])
    page = show(explanation_page(data | {"columns": ["premise", MARKUP]}))
    first, second = (page.get_by_role("group", name=name) for name in ("First text", "Second text"))
    assert page.locator(".half h3").all_inner_texts() == ["First text premise", f"Second text {MARKUP[:79]}…"]
    assert first.locator("p").all_inner_texts() == ["Oil rose", "It fell."]
    assert second.locator("p").all_inner_texts() == ["- Tea rose", "It sank", "Twice"]
    assert page.locator(".number").all_inner_texts() == ["1", "2", "1", "2", "3"]
    playwright.expect(second).to_have_css("border-top-width", "2px")
    page.locator(".w").nth(1).hover()
    assert tip(page)[-2] == "to \u2068rose\u2069 (second text, sentence 1)"


def overlap(a, b):
    sides = ("x", "width"), ("y", "height")
    return all(a[start] < b[start] + b[size] and b[start] < a[start] + a[size] for start, size in sides)


@pytest.mark.parametrize("width", [390, 1200])
def test_the_tooltip_hides_neither_end_of_an_edge(show, width):
    line = "one two three four five"
    edges = [(i, (i + shift) % 15, 1, 0.5) for i in range(15) for shift in (6, 7)]
    page = show(explanation_page(explanation_data("\n".join([line] * 3), edges=edges)), width)
    for number in 0, 4, 7, 13:
        page.locator(".w").nth(number).hover()
        box = page.locator("#tip").bounding_box()
        ends = [word.bounding_box() for word in page.locator(".w.linked, .w.active").all()]
        assert len(ends) == 5 and not any(overlap(box, end) for end in ends)
        playwright.expect(page.locator("#tip")).to_be_in_viewport(ratio=1)


def test_a_weak_match_has_a_faint_outline(show):
    edges = [(0, 3, 1, 1.0), (0, 4, 1, 0.2), (0, 5, 1, 0.00002), (3, 0, 1, 0.00002)]
    page = show(explanation_page(explanation_data(TEXT, edges=edges)))
    page.locator(".w").first.hover()
    shadows = page.locator(".w.linked").evaluate_all("all => all.map(word => getComputedStyle(word).boxShadow)")
    strong, middling, weak = (float(re.search(r"([\d.]+)px$", shadow)[1]) for shadow in shadows)
    assert strong > middling > weak and shadows[0].startswith("rgb(") and ", 0.18)" in shadows[2]


def test_a_resting_mouse_leaves_the_tooltip_to_the_keyboard(show):
    page = show(explanation_page(explanation_data(LONG)))
    page.locator(".w").nth(205).hover()
    page.locator(".w").nth(400).focus()
    assert press(page, *["ArrowDown"] * 6) == "w26x0" and page.evaluate("scrollY") > 0
    settle(page)
    assert tip(page)[0] == "w26x0"
    playwright.expect(page.locator("#tip")).to_be_in_viewport(ratio=1)
    page.locator(".w").nth(483).hover()
    assert tip(page)[0] == "w24x3"


def test_enter_on_an_entry_of_a_list_takes_the_focus_into_the_text(show):
    values = [{1000: 0.5, 1500: 1.0}.get(i, 0.0) for i in range(2000)]
    edges = [(1000, i, 1, 0.5) for i in range(8)]
    page = show(explanation_page(explanation_data(LONG, edges=edges, values=values)))
    page.locator("#words button").first.focus()
    assert press(page, "Enter") == tip(page)[0] == "w75x0"
    playwright.expect(page.locator(":focus")).to_be_in_viewport()
    assert press(page, "ArrowRight") == "w75x1"
    assert "crude" in press(page, "Tab") and press(page, "Shift+Tab") == "w75x1"

    page.locator("#words button").last.focus()
    assert tip(page)[-1] == "Press Enter for 3 more edges"
    assert press(page, "Enter", "Enter") == "3 more edges" and len(tip(page)) == 2 + 2 * 8
    assert press(page, "Escape") == "w50x0" and page.locator("#text [tabindex='0']").all_inner_texts() == ["w50x0"]


def test_after_back_the_controls_agree_with_the_arcs(show):
    page = show(explanation_page(explanation_data(TEXT, edges=EDGES)))
    page.get_by_label("Layer 2").uncheck()
    page.locator("#limit").fill("1")
    page.goto("about:blank")
    page.go_back()
    settle(page)
    assert arcs(page) == [1, 1, 2] and page.input_value("#limit") == "3" and page.get_by_label("Layer 2").is_checked()


@pytest.mark.parametrize(
    ("text", "order"), [(TEXT, "classes text words"), (LONG, "classes words text")], ids=["short", "long"]
)
def test_on_a_phone_the_probabilities_come_first(show, text, order):
    page = show(explanation_page(explanation_data(text)), 390)
    tops = [page.locator(f"#{name}").bounding_box()["y"] for name in order.split()]
    assert tops == sorted(tops)


def test_every_part_of_a_blend_is_shown(show):
    data = explanation_data("Oil rose", values=[1.75, -0.5])
    data["contributions"][0]["parts"] = {"graph": [1, 0], "linear": [0.5, -0.75], "sentence": [0.25, 0.25]}
    page = show(explanation_page(data))
    assert "graph +1.00, linear −0.25, sentence +0.50" in page.inner_text("#words")
    page.locator(".w").first.hover()
    assert tip(page)[2:] == ["graph part", "+1.000", "linear part", "+0.500", "sentence part", "+0.250"]


def test_similar_texts_are_told_apart_and_their_file_is_named(show):
    documents = [{"row": row, "labels": ["a"], "similarity": x} for row, x in [(1, 0.31), (2, 0.87), (3, 0.5)]]
    page = show(explanation_page(attention_data(documents) | {"source": "tickets.csv"}))
    found = [" ".join(source.split()) for source in page.locator(".source").all_inner_texts()]
    assert found == ["a row 2 similarity 0.87", "a row 3 similarity 0.50", "a row 1 similarity 0.31"]
    assert "Rows are those of tickets.csv," in page.inner_text("#attention .note")


def headlines(page):
    return [" ".join(card.lower().split()) for card in page.locator(".headlines section").all_inner_texts()]


def rows(page, selector):
    return [" ".join(row.split()) for row in page.locator(f"{selector} tr").all_inner_texts()]


def test_a_report_says_how_far_its_accuracy_can_be_trusted(show):
    page = show(report([Outcome([""], ["a"], ["a"], 0.9)] * 40, accuracy_interval=[0.912, 1], seen_in_training=7), 390)
    assert headlines(page)[0] == "accuracy 100.00% 95% interval: 91.2% to 100.0%"
    assert "Training used 7 of them" in page.inner_text("header")


def test_with_several_labels_each_figure_has_its_own_title_and_interval(show):
    scores = {"micro_f1_interval": [0.5, 0.8], "accuracy_interval": [0, 0.1], "calibration_error": 0.17}
    rivals = {"SVM": {"micro_f1": 0.5, "macro_f1": 0.25}, "Regression": {"micro_f1": 0.75, "macro_f1": 0.125}}
    page = show(report([Outcome([""], ["a", "b"], ["a"], 0.9)], multilabel=True, rivals=rivals, **scores))
    assert headlines(page) == [
        "micro f1 66.67% 95% interval: 50.0% to 80.0%",
        "exact matches 0.00% 95% interval: 0.0% to 10.0%",
        "macro f1 50.00%",
        "calibration error of top labels 17.00%",
    ]
    expected = ["Model Micro F1 Macro F1", "Regression 75.00% 12.50%", "This model 66.67% 50.00%", "SVM 50.00% 25.00%"]
    assert rows(page, "#rivals") == expected


def test_a_report_shows_the_comparison_with_another_model(show):
    page = show(report([Outcome([""], ["a"], ["a"], 0.9)], against=comparison(text=MARKUP)))
    text = page.inner_text("#against")
    assert "Accuracy against old: +5.00 points, with a 95% interval of +1.00 to +9.00. This model is better." in text
    assert "both models know: -1.00 points" in text and page.locator("img").count() == 0
    found = rows(page, "#against")
    assert found[1] == f"{MARKUP} 7 'oil' 'tea' 'oil'"
    assert found[-2:] == ["tea 30 80.0 70.0 -10.0", "oil 10 no class 90.0 +90.0"]


def test_long_class_names_do_not_read_alike(show):
    alike = ["balance_not_updated_after_bank_transfer", "balance_not_updated_after_cheque_or_cash_deposit"]
    labels = [*alike, "wrong_exchange_rate_for_cash_withdrawal"]
    page = show(report([Outcome([""], [label], [labels[0]], 0.9) for label in labels]), 1000)
    for scope in "row", "col":
        assert page.locator(f"#matrix [scope={scope}]:visible").all_inner_texts() == [*alike, f"{labels[2][:23]}…"]


@pytest.mark.parametrize("width", [390, 910, 1400])
def test_pages_are_readable_at_every_width(show, width):
    labels = ["comp.sys.ibm.pc.hardware", "Rechnungsangelegenheiten", "card_payment_not_recognised", "shipping"]
    texts = "Where is my order? " * 30, "https://example.org/" + "x" * 200
    pairs = [(a, b) for a in labels for b in labels]
    single = [Outcome([texts[i % 2]], [a], [b], 0.9, 12345) for i, (a, b) in enumerate(pairs)]
    for html in (
        report(single, coverage=COVERAGE, against=comparison(text=texts[0])),
        report([Outcome([texts[0]], labels[:2], labels[1:], 0.9)], multilabel=True),
        explanation_page(explanation_data(TEXT, labels, EDGES)),
        explanation_page(pair_data(TEXT, TEXT, edges=EDGES) | {"columns": labels[:2]}),
        explanation_page(attention_data([{"similarity": 0.5, "row": 12345, "labels": labels}])),
    ):
        assert show(html, width).evaluate(LAYOUT_FAULTS) == []


def test_a_matrix_that_does_not_fit_becomes_a_list(show):
    outcomes = [Outcome([""], [f"class {i}"], [f"class {max(i, 1)}"], 0.9) for i in range(20)]
    page = show(report(outcomes), 390)
    assert page.is_hidden("#matrix") and page.inner_text("#pairs ul").split() == ["1", "class", "0", "→", "class", "1"]
    page = show(report(outcomes), 910)
    assert page.is_visible("#matrix") and page.is_hidden("#pairs") and page.evaluate(LAYOUT_FAULTS) == []


def test_all_mistakes_can_be_read_and_downloaded(show):
    outcomes = [Outcome([f'café "{i}",\nnext'], ["a"], ["b"], 1 - i / 100, i + 1) for i in range(40)]
    page = show(
        report([*outcomes, Outcome(["=1+1"], ["a"], ["b"], 0.5, 77), Outcome(["right"], ["a"], ["a"], 1.0, 78)])
    )
    assert page.locator(".mistakes tbody tr:visible").count() == 30
    page.get_by_text("Show the next 11").click()
    assert page.locator(".mistakes tbody tr:visible").count() == 41
    with page.expect_download() as download:
        page.get_by_text("Download all 41").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows[:2] == [["row", "label", "predicted", "confidence", "text"], ["1", "a", "b", "1", *outcomes[0].texts]]
    assert rows[41:] == [["77", "a", "b", "0.5", "'=1+1"]]


def test_a_mistaken_pair_is_listed_and_downloaded_as_two_texts(show):
    page = show(report([Outcome(["A man sits", "A dog sits"], ["a"], ["b"], 0.9, 3)]))
    assert page.locator(".mistakes td").last.inner_text().splitlines() == ["A man sits", "A dog sits"]
    with page.expect_download() as download:
        page.get_by_text("Download all 1").click()
    lines = download.value.path().read_text("utf-8-sig").splitlines()
    assert lines == ["row,label,predicted,confidence,text,text_pair", "3,a,b,0.9,A man sits,A dog sits"]


def test_more_neighbours_can_be_shown(show):
    page = show(explanation_page(attention_data([{"row": row, "labels": ["a"]} for row in range(1, 16)])))
    assert page.locator(".source:visible").count() == 12
    page.get_by_text("Show 3 more").click()
    assert page.locator(".source:visible").count() == 15 and page.is_hidden(".more")
    assert "row 13" in page.inner_text(":focus")


def test_markup_stays_text(show):
    data = explanation_data(f"{MARKUP}\n{MARKUP}", [MARKUP, "<i>"], [(0, 1, 1, 0.5)], word=r".+")
    page = show(explanation_page(data))
    page.locator(".w").first.hover(position={"x": 5, "y": 5})
    assert page.locator(".w").all_inner_texts() == [MARKUP] * 2 and page.inner_text("#tip").count(MARKUP) == 2
    assert page.locator("option").all_text_contents() == [MARKUP, "<i>"]
    assert page.locator("img").count() == 0 and page.title().startswith(MARKUP[:40])

    page = show(report([Outcome([MARKUP], [MARKUP], ["<b>x"], 0.9)], title=MARKUP))
    assert page.locator(".mistakes td").all_inner_texts()[3:] == ["<b>x", MARKUP]
    assert page.locator("img, script").count() == 0 and page.title().startswith(MARKUP)


def test_attention_rows_and_their_words_point_at_each_other(show):
    page = show(explanation_page(attention_data()))
    assert page.locator("img, #arcs path").count() == 0
    page.locator("tr", has_text="onerror").hover()
    assert page.locator(".w.active").all_inner_texts() == ["New", "York"]
    page.locator(".w").last.hover()
    assert page.locator("tr.active bdi").all_inner_texts() == ["oil gas"]


def test_a_long_text_stays_legible_and_can_be_navigated(show):
    page = show(explanation_page(explanation_data(LONG, edges=[(0, i, 1, 1 / i) for i in range(20, 2000)])))
    assert len(arcs(page)) == 12 and page.locator("#overview .arc").count() == 1980
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.click("#overview", position={"x": page.locator("#overview").bounding_box()["width"] - 2, "y": 70})
    playwright.expect(page.locator(".w").last).to_be_in_viewport()


def test_each_sentence_runs_in_its_own_direction(show):
    page = show(explanation_page(explanation_data("שלום עולם\nhello world")))
    a, b, c, d = (word.bounding_box()["x"] for word in page.locator(".w").all())
    assert a > b and c < d


def test_it_works_in_a_notebook_and_keeps_to_its_frame(show):
    cell = notebook_frame(explanation_page(explanation_data(TEXT, [MARKUP], EDGES)))
    page = show(f"<!doctype html><meta charset=utf-8>{cell}")
    frame = page.frame_locator("iframe")
    playwright.expect(frame.locator("#arcs [data-edge]")).to_have_count(3)
    assert page.locator(".w, img").count() == 0
