"""The explorer in a headless Chromium."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import actstore
import probes

pytestmark = pytest.mark.xdist_group("service")

QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def page(service):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=QUIET).new_page()
        expect.set_options(timeout=60_000)
        surprises = []
        page.on("pageerror", surprises.append)
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda each: (
                service.url in each.url or each.url.startswith("data:") or surprises.append(each.url)
            ),
        )
        page.goto(service.url)
        page.get_by_label("This service needs its token").fill(service.token)
        page.get_by_role("button", name="Open").click()
        yield page
        assert surprises == []


def downloaded(page, section, button):
    with page.expect_download() as download:
        page.locator(section).get_by_role("button", name=button).first.click()
    return download.value.path()


def test_from_choosing_a_model_to_downloading_a_figure(page, service):
    page.locator("#models input[value=speech]").check()
    for name in ("syntax", "lexicon"):
        page.locator(f"#features input[value={name}]").uncheck()
    page.get_by_role("button", name="Add a filter").click()
    page.get_by_label("Condition").select_option("not")
    page.locator("#filters input[value=slt]").check()
    page.locator("#targets input[value=phone]").check()
    for section in ("#encode", "#decode"):
        expect(page.locator(f"{section} .answer:not(.stale) pre")).to_contain_text("{'not': ['slt']}")
    expect(page.locator("#encode img")).to_have_count(2)
    assert downloaded(page, "#encode", "PDF").read_bytes().startswith(b"%PDF")
    rows = actstore.select(actstore.open(service.store)["speech"], {"speaker": {"not": "slt"}})
    expected = probes.encode(rows, ["acoustics", "phonetics", "speaker"])
    assert list(pd.read_csv(downloaded(page, "#encode", "Table")).uv) == pytest.approx(
        expected.uv.values.ravel()
    )

    page.locator("#models input[value=speech]").uncheck()
    page.locator("#models input[value=odd]").check()
    expect(page.locator("#encode .fault")).to_contain_text("Unknown speaker 'slt'")
    page.get_by_label("Remove this filter").click()
    page.get_by_role("button", name="Add a filter").click()
    page.locator("#filters").get_by_text("<img src=x onerror=alert(1)>").click()
    expect(page.locator("#encode .answer:not(.stale) pre")).to_contain_text("<img src=x onerror=alert(1)>")
