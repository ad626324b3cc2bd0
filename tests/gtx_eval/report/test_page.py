import numpy as np

from gtx_eval.report import write_report
from gtx_eval.results.records import Example
from tests.gtx_eval.report.records import RUN_RECORD, rename_method, replace_dataset, replace_method, store_record

MARKUP = "=<img src=x onerror='document.title=1'></script> $\\bad$ {{ 7 * 7 }}"


def open_report(page, record, directory):
    page.goto(write_report([store_record(record, directory)], directory).as_uri())


def read_column(page, column_number):
    selector = f".ranking tbody td:nth-child({column_number})"
    return page.eval_on_selector_all(selector, "cells => cells.map(cell => +cell.dataset.value)")


def test_page_opens_offline_sorts_and_escapes_method_name(page, tmp_path):
    requested_urls = []
    errors = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    open_report(page, replace_dataset(rename_method(RUN_RECORD, "intg", MARKUP), is_synthetic=True), tmp_path)

    f1_values = read_column(page, 2)
    assert f1_values == sorted(f1_values, reverse=True)
    for is_descending in (True, False):
        page.click(".ranking th:has-text('AP')")
        precisions = read_column(page, 3)
        assert precisions == sorted(precisions, reverse=is_descending)
        assert len(set(precisions)) > 1

    assert MARKUP in page.locator(".ranking td.name").all_inner_texts()
    assert page.title() == "GTX: plant"
    assert "synthetic" in page.inner_text("h2")
    image_widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    sample_ids = {example.sample_id for info in RUN_RECORD.models["lr"].methods.values() for example in info.examples}
    assert len(image_widths) == 2 + len(sample_ids)  # the ranking, the curves, and one comparison for each sample
    assert min(image_widths) > 100
    assert not errors
    assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]


def make_text_record():
    sample = {
        "x": {"question": MARKUP, "context": MARKUP},
        "explanation": [{"start": 1, "end": 5}],
        "offsets": np.array([(1, 5), (6, 9)]),
        "prediction": MARKUP,
    }
    sample_id = RUN_RECORD.models["lr"].sample_ids[0]
    example = Example(
        rank="best", sample_id=sample_id, average_precision=1.0, attribution=np.array([2.0, 1.0]), sample=sample
    )
    record = replace_method(RUN_RECORD.drop_examples(), "grad", examples=[example])
    return replace_dataset(replace_method(record, "intg", examples=[example]), modality="text")


def test_page_escapes_markup_in_text_example(page, tmp_path):
    open_report(page, make_text_record(), tmp_path)
    assert page.locator(".passages small").all_inner_texts() == ["intg, AP 1.00", "grad, AP 1.00"]
    assert page.inner_text(".prediction") == MARKUP
    assert page.inner_text(".passage") == MARKUP
    assert page.inner_text(".mask") == "<img"
    assert page.locator("figure img").count() == 0


def test_page_hides_offensive_example_until_opened(page, tmp_path):
    open_report(page, replace_dataset(make_text_record(), has_offensive_content=True), tmp_path)
    assert MARKUP not in page.inner_text("body")
    page.click(".example summary")
    assert MARKUP in page.inner_text("body")
