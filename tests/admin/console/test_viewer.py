"""The viewer and the live pages in Chromium, on a node with the toy analyser."""

import socket
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import uvicorn
from playwright.sync_api import expect
from sqlalchemy import delete

from mmga.admin.console.access import accounts
from mmga.admin.console.studies.viewer import as_int16
from mmga.inference.data.measurements import OutlinedSlice
from mmga.scp.ledger.console_tables import CredentialRow
from mmga.training.data.body import Body
from mmga.training.data.dicom_export import export_series
from support import scans
from support.browser import open_page, run_chromium
from support.node_toy import scan
from support.peers import LOOPBACK, wait_until

BALL_MM = (22.0, -14.0, 9.0)
"""To the left of the body's middle, in front of it, and above it."""
VIEWER = "(await import('/static/viewer/controls.js')).viewer"
BRIGHT_CENTRE = """canvas => {
  const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let [x, y, count] = [0, 0, 0];
  for (let at = 0; at < data.length / 4; at++) {
    if (data[4 * at] < 250 || data[4 * at + 2] < 250) continue;
    [x, y, count] = [x + (at % width) + 0.5, y + Math.floor(at / width) + 0.5, count + 1];
  }
  return [x / count, y / count, width, height];
}"""


@pytest.fixture(scope="module")
def browser():
    with run_chromium() as browser:
        yield browser


@contextmanager
def logged_in(browser, console):
    """An admin's page, on the console served from a thread."""
    server = uvicorn.Server(uvicorn.Config(console.app, log_config=None, ws="none"))
    with socket.create_server((LOOPBACK, 0)) as listener:
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            with open_page(browser, base_url=url, permissions=["clipboard-read", "clipboard-write"]) as page:
                errors = []
                page.on("pageerror", errors.append)
                cookies = console.person().cookies.items()
                page.context.add_cookies([{"name": name, "value": value, "url": url} for name, value in cookies])
                yield page
                assert errors == []
        finally:
            server.should_exit = True
            thread.join()


def of_viewer(page, expression):
    """The value of a script on ``viewer``, after the next drawing."""
    return page.evaluate(
        f"async () => {{ const viewer = {VIEWER}; await new Promise(requestAnimationFrame); return {expression}; }}"
    )


def wait_for_slices(page):
    wait_until(lambda: of_viewer(page, "viewer.store?.held.length && !viewer.store.isLoading"))


def refresh(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def ball_scans():
    """The same ball, stored in every way."""
    z, y, x = np.meshgrid(np.arange(-28, 29, 4), np.arange(-47, 48, 2), np.arange(-47, 48, 2), indexing="ij")
    hu = np.where(np.linalg.norm(np.stack([x, y, z], axis=-1) - BALL_MM, axis=-1) < 9, 400, 0).astype(np.float32)
    body = Body(hu, np.zeros(hu.shape, np.uint8), (2.0, 2.0, 4.0), (-47.0, -47.0, -28.0))
    return {
        "prone": scans.prone(export_series(body)),
        "feet first": scans.feet_first(export_series(body)),
        "tilted and turned": scans.tilted(body, degrees=20, turn_degrees=15),
        "uneven": [image for index, image in enumerate(export_series(body)) if index > 5 or index % 2 == 0],
        "multi-frame": scans.enhanced(scans.flipped(export_series(body), transpose=True)),
    }


def test_each_view_shows_a_point_in_its_true_place_however_the_scan_is_stored(live, browser):
    console, rig, _ = live
    stored = ball_scans()
    for number, images in enumerate(stored.values(), start=1):
        study = scans.renewed(images, StudyInstanceUID=f"2.25.{number}", SeriesInstanceUID=f"2.25.{number}.1")
        rig.store(study, classes=[study[0].SOPClassUID])
        rig.advance(0)
    with logged_in(browser, console) as page:
        for number, way in enumerate(stored, start=1):
            page.goto(f"/studies/{number}")
            wait_for_slices(page)
            page.evaluate("document.addEventListener('viewer:point', (event) => (window.clicked = event.detail))")
            of_viewer(page, f"viewer.moveTo({list(BALL_MM)})")
            of_viewer(page, "viewer.panes.forEach((pane) => pane.showAround([0, 0, 0], 100)) ?? viewer.redraw()")
            of_viewer(page, "null")
            left, back, head = BALL_MM
            true_back = back / np.cos(np.radians(20)) if "tilted" in way else back
            expected = {"Axial": (left, true_back), "Coronal": (left, -head), "Sagittal": (back, -head)}
            for name, right_and_down_mm in expected.items():
                canvas = page.get_by_role("img", name=f"{name} view")
                x, y, width, height = canvas.evaluate(BRIGHT_CENTRE)
                found_mm = np.array([x - width / 2, y - height / 2]) * 100 / min(width, height)
                assert found_mm == pytest.approx(right_and_down_mm, abs=1.5), (way, name)
            canvas.click(position={"x": x, "y": y})
            expect(page.locator("[data-pane=sagittal] .hu")).to_have_text("400 HU")
            clicked = page.evaluate("window.clicked")
            query = {key: clicked[key] for key in ("series_uid", "sop_instance_uid", "frame") if clicked[key]}
            pixels = page.request.get(f"/api/studies/{number}/pixels", params=query).body()
            column, row = map(int, clicked["pixel"])
            assert np.frombuffer(pixels, "<i2").reshape(48, 48)[row, column] == 400, way
            assert bool(clicked["frame"]) is (way == "multi-frame")


def test_the_view_follows_the_wheel_and_outlasts_a_read_and_a_new_analysis(live, browser):
    console, rig, _ = live
    rig.send(scans.numbered(scan(left=20, SeriesNumber=4), range(1, 9)), then_s=1)
    with logged_in(browser, console) as page:
        page.goto("/studies/1")
        wait_for_slices(page)
        caption = page.locator(".image")
        canvas = page.get_by_role("img", name="Axial view")
        expect(caption).to_have_text("Series 4 \xb7 Image 2")
        for move_px, times in ((-120, 3), (-4, 25)):
            for _ in range(times):
                canvas.dispatch_event("wheel", {"deltaY": move_px})
        expect(caption).to_contain_text("Image 7")
        for control in (canvas, page.get_by_role("slider")):
            control.press("ArrowDown")
        expect(caption).to_contain_text("Image 5")
        page.get_by_label("Box", exact=True).uncheck()

        page.get_by_role("button", name="Copy the sentence").click()
        expect(page.locator("#left-copy")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == page.locator("#left-sentence").inner_text()
        page.locator("#left-agree").click()
        expect(page.locator("#left-agree")).to_have_attribute("aria-pressed", "true")
        console.program().put("/api/operating-point", json={"point": 0.95})
        page.get_by_role("button", name="Analyse again").click()
        expect(page.locator("#notice")).to_contain_text("new analysis")
        rig.advance(1)
        refresh(page)
        expect(page.locator("#left .verdict")).to_have_text("Not flagged")
        wait_until(lambda: of_viewer(page, "viewer.stack.marks.length") == 0)
        assert (of_viewer(page, "[viewer.index, viewer.shown.boxes]"), page.inner_text("#notice")) == ([4, False], "")

        with console.site.writing.begin() as tx:
            tx.execute(delete(CredentialRow))
        page.get_by_role("button", name="Withdraw").click()
        expect(page.get_by_text("nothing was saved")).to_be_visible()


def test_a_long_stack_is_held_within_the_budget_and_whole_around_the_slice_on_show(console, browser):
    script = """async () => {
      const { SliceStore } = await import("/static/viewer/slice_store.js");
      window.fetch = async () => ({ ok: true, arrayBuffer: async () => new ArrayBuffer(2) });
      const slices = Array.from({ length: 1000 }, () => ({ rows: 512, columns: 512 }));
      const store = new SliceStore("", { slices }, () => {});
      const held = [];
      for (const centre of [900, 100]) {
        store.centreOn(centre);
        while (store.isLoading) await new Promise(requestAnimationFrame);
        held.push(store.held);
      }
      return held;
    }"""
    with logged_in(browser, console) as page:
        page.goto("/account")
        for centre, held in zip((900, 100), page.evaluate(script), strict=True):
            assert len(held) * 512 * 512 * 2 <= 192 * 2**20
            assert set(held) >= {0, *range(centre - 60, centre + 60), 999}
            assert np.diff(held).max() <= 4


def test_an_open_page_shows_the_true_mode_and_a_used_link_shows_no_form(console, browser):
    site = console.site
    going_live = site.settings
    site.settings = going_live.model_copy(update={"node": going_live.node.model_copy(update={"silent": True})})
    with logged_in(browser, console) as page:
        page.goto("/account")
        expect(page.get_by_text("Silent mode.")).to_be_visible()
        site.settings = going_live
        refresh(page)
        expect(page.get_by_text("Silent mode.")).to_be_hidden()

        with site.writing.begin() as tx:
            user = accounts.find_user(tx, "ada")
            replaced, _ = (accounts.new_link(tx, user, site.settings.console, actor="test") for _ in range(2))
        page.goto(replaced[replaced.index("/welcome") :])
        expect(page.get_by_text("This link no longer works")).to_be_visible()
        expect(page.get_by_label("New password")).to_be_hidden()


def test_on_a_phone_no_long_name_pushes_a_button_out_of_view(live, browser):
    console, rig, _ = live
    rig.send(scan(left=20, PatientName="W" * 60, SeriesDescription="W" * 60), then_s=1)
    console.person("w" * 64, "reader")
    outside = """() => [...document.querySelectorAll("html, button, .button")]
      .filter((it) => Math.max(it.getBoundingClientRect().right, it.scrollWidth) > innerWidth + 1)
      .map((it) => it.tagName)"""
    with logged_in(browser, console) as page:
        page.set_viewport_size({"width": 360, "height": 700})
        for path in ("/", "/studies/1", "/operating-point", "/health", "/access"):
            page.goto(path)
            assert page.evaluate(outside) == [], path
        asked = []
        page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
        page.get_by_role("button", name="Make admin").click()
        assert len(asked) == 1


def test_pixels_are_refused_once_deleted_and_keep_their_sign(live):
    console, rig, _ = live
    images = scan(left=20)
    rig.send(images, then_s=1)
    client = console.program("reader")
    query = {"series_uid": images[0].SeriesInstanceUID, "sop_instance_uid": images[0].SOPInstanceUID}
    paths = ("/api/studies/1/pixels", "/api/studies/1/sides/right/stack")
    assert client.get(paths[0], params=query).content == images[0].PixelData
    assert np.frombuffer(as_int16(np.array([-1023.6, 4e4])), "<i2").tolist() == [-1024, 32767]
    rig.advance(4 * 86400)
    assert [client.get(path, params=query).status_code for path in paths] == [410, 410]


def test_an_outlines_runs_give_its_mask_back(tmp_path):
    scans.save(export_series(scans.block(1)), tmp_path)
    (source,) = scans.read_study(tmp_path).stacks[0].slices
    part = np.random.default_rng(0).random((36, 40)) > 0.5
    whole = OutlinedSlice(source, part)
    for outlined in (whole, replace(whole, part=part[:5, :7], window=np.s_[3:8, 9:16])):
        mask = np.zeros_like(part)
        for row, start, stop in outlined.runs:
            mask[row, start:stop] = True
        assert np.array_equal(mask, outlined.mask)
