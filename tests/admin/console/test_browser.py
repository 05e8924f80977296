"""An admin in Chromium, on `mmga serve` with the shipped weights."""

from urllib.parse import urljoin

from playwright.sync_api import expect
from pydicom import dcmread

from mmga.inference.data.findings import Side
from support.browser import open_page, press, run_chromium, set_password
from support.commands import first_link, serving_node, wait_for_deliveries
from support.console import PASSWORD
from support.node_peers import association, store, text_of
from support.peers import storescu


def test_log_in_read_a_flag_and_move_from_a_to_c(tmp_path, phantom_folder):
    with run_chromium() as browser, open_page(browser) as page, serving_node(tmp_path) as port:
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        set_password(page, first_link(tmp_path))
        press(page, "Log out")
        page.get_by_label("Name").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        press(page, "Log in")
        expect(page.get_by_text("No study has arrived yet")).to_be_visible()

        storescu(phantom_folder, port=port)
        wait_for_deliveries(tmp_path, 1)
        page.get_by_role("row").filter(has=page.locator(".verdict.flagged")).get_by_role("link").click()
        left = page.get_by_role("region", name="left adrenal gland")
        expect(left.locator(".verdict")).to_have_text("Flagged")
        viewer = page.get_by_role("region", name="Viewer")
        expect(viewer.locator(".image")).to_contain_text("Series 1 \xb7 Image")
        stacks = [page.evaluate(f"fetch('/api/studies/1/sides/{side}/stack').then(it => it.json())") for side in Side]
        assert [stack["is_focus_found"] for stack in stacks] == [True, True]
        assert stacks[0]["focus_mm"][0] > stacks[1]["focus_mm"][0] + 20
        assert any(mark["outline_runs"] for mark in stacks[0]["marks"])
        press(page, "Agree there is a lesion")
        expect(left.get_by_role("button", pressed=True)).to_contain_text("Agree")

        press(page, "Operating point", "link")
        page.get_by_role("slider").fill("0.9")
        expect(page.get_by_role("button", name="Apply 0.9")).to_be_enabled()
        page.get_by_label("Threshold", exact=True).fill("0.345")
        expect(page.get_by_role("button", name="Apply 0.345")).to_be_enabled()
        press(page, "C Few misses")
        press(page, "Apply C")
        expect(page.locator("#in-force")).to_contain_text("In force: C")

        images = [dcmread(path) for path in phantom_folder.iterdir()]
        for image in images:
            for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
                image[keyword].value += ".2"
        with association(port) as assoc:
            store(assoc, images)
        wait_for_deliveries(tmp_path, 2)
        press(page, "Health", "link")
        expect(page.get_by_text("1 of 1")).to_be_visible()

    results = map(dcmread, sorted((tmp_path / "data/results").rglob("*.dcm"), key=lambda path: path.stat().st_mtime))
    first, second = (text_of(result) for result in results if result.Modality == "SR")
    assert ("Operating point A" in first, "Operating point C" in second, complaints) == (True, True, [])


def test_a_value_that_is_set_before_the_script_has_loaded_counts(tmp_path):
    with run_chromium() as browser, open_page(browser) as page, serving_node(tmp_path):
        set_password(page, first_link(tmp_path))
        address = urljoin(page.url, "/operating-point")
        page.goto(f"{address}?percent=50")
        figures_at_half = page.locator("#figures").inner_text()

        held = []
        page.route("**/tuner.js", lambda route: held.append(route))
        for label, value, part, expected in [
            ("Threshold, in steps", "0.9", "#apply button", "Apply 0.9"),
            ("Threshold", "0.345", "#apply button", "Apply 0.345"),
            ("Prevalence, %", "50", "#figures", figures_at_half),
        ]:
            page.goto(address, wait_until="commit")
            page.get_by_label(label, exact=True).fill(value)
            while not held:
                page.wait_for_timeout(10)
            held.pop().continue_()
            expect(page.locator(part)).to_have_text(expected, use_inner_text=True)
