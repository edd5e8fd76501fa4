"""Opens the report and the drawing in Chromium.

pip install pytest playwright
DEFROST=target/debug/defrost pytest tests/browser
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect, sync_playwright

DEFROST = Path(os.environ.get("DEFROST", "target/debug/defrost")).resolve()
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HOSTILE = "<script>document.title='run'</script><img src=x onerror=alert(1)>\x1b[31m"
SHOWN = HOSTILE.replace("\x1b", "\\u001b")


def write_model(path: Path, odd_operator: str) -> None:
    """Three blocks of 20 sines, of which the node with the hostile name is another function."""
    shape = "attr { key: 'shape' value { shape { dim { size: 8 } } } }"
    lines = [f"node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} {shape} }}"]
    previous = "x"
    for number in range(60):
        name = f"block{number // 20}/{HOSTILE if number == 30 else f'step{number}'}"
        operator = odd_operator if number == 30 else "Sin"
        quoted, source = (json.dumps(text).replace("\\u001b", "\\033") for text in (name, previous))
        lines.append(f"node {{ name: {quoted} op: '{operator}' input: {source} }}")
        previous = name
    path.write_text("\n".join(lines))


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("pages")
    write_model(folder / "faulty.pbtxt", "Cos")
    write_model(folder / "healthy.pbtxt", "Sin")
    for arguments, status in [
        ("compare faulty.pbtxt --against healthy.pbtxt --report report.html", 1),
        ("inspect faulty.pbtxt --draw graph.html", 0),
        ("inspect faulty.pbtxt --draw graph.svg -o block1/step31", 0),
    ]:
        assert subprocess.run([DEFROST, *arguments.split()], cwd=folder, check=False).returncode == status
    return folder


@pytest.fixture(scope="module")
def page() -> Iterator[Page]:
    """A tab that must meet no error, show no dialog and ask for no other file."""
    with sync_playwright() as playwright:
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        events: list[str] = []
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: events.append(dialog.message))
        page.on("request", lambda request: None if request.is_navigation_request() else events.append(request.url))
        yield page
        assert events == []


def test_the_verdict_names_the_node_and_leads_to_its_mark(folder: Path, page: Page) -> None:
    page.goto((folder / "report.html").as_uri())
    expect(page.locator("#verdict h2")).to_have_text(f"The numbers first diverge at block1/{SHOWN} (Cos)")
    for mark, count in [("passed", 30), ("first", 1), ("failed", 29)]:
        expect(page.locator(f".plot circle.{mark}")).to_have_count(count)
    for mark, block in [("passed", "block0"), ("first", "block1"), ("failed", "block2")]:
        expect(page.locator(f".stack.{mark} .heading:visible")).to_have_text(block)
    page.locator("#verdict a").click()
    expect(page.locator(".selected .first")).to_be_in_viewport()
    expect(page.locator("#details")).to_contain_text(SHOWN)
    fills = page.locator(".node rect:visible").evaluate_all("boxes => boxes.map(box => getComputedStyle(box).fill)")
    assert sorted(fills.count(fill) for fill in set(fills)) == [1, 9, 10]


def test_the_table_sorts_and_filters(folder: Path, page: Page) -> None:
    page.goto((folder / "report.html").as_uri())
    for is_descending in [True, False]:
        page.get_by_role("button", name="Overall error").click()
        errors = [float(text) for text in page.locator("tbody td:nth-child(8)").all_text_contents()]
        assert errors == sorted(errors, reverse=is_descending) and len(set(errors)) > 10
    page.get_by_role("button", name="Operator").click()
    expect(page.locator("tbody tr").first).to_contain_text(SHOWN)
    page.get_by_label("only those that differ").check()
    expect(page.locator("tbody tr:visible")).to_have_count(30)


def test_scopes_open_and_close_and_nodes_are_found(folder: Path, page: Page) -> None:
    page.goto((folder / "graph.html").as_uri())
    page.locator(".stack:visible", has_text="block2").click()
    expect(page.locator("nav:visible")).to_have_text("Overview › block2")
    page.go_back()
    expect(page.locator("nav:visible")).to_have_text("Overview")
    page.get_by_label("Find a node").fill("step7")
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_contain_text("block0/step7")


@pytest.mark.parametrize(("name", "scripts"), [("report.html", 1), ("graph.html", 1), ("graph.svg", 0)])
def test_a_name_stays_text(folder: Path, page: Page, name: str, scripts: int) -> None:
    page.goto((folder / name).as_uri())
    count = "selector => document.querySelectorAll(selector).length"
    assert [page.evaluate(count, selector) for selector in ["script", "img", "parsererror"]] == [scripts, 0, 0]
    assert SHOWN in page.evaluate("document.documentElement.textContent") and page.title() != "run"
