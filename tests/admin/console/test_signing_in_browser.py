"""A radiologist in Chromium, on one `mmga serve` with the shipped weights, Orthanc and an HL7 receiver."""

import csv
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from mmga.inference.data.findings import Side
from mmga.training.data.dicom_export import export_series
from mmga.training.phantom import make_phantom
from support.browser import open_page, press, run_chromium, set_password
from support.commands import first_link, save_series, serving_node
from support.node_hl7 import Ris, observations
from support.peers import LOOPBACK, dciodvfy, run_orthanc, storescu, wait_until
from support.results import boxes, flags, named, texts

SCANS = {
    "large": ("Large", "20200105", 32),
    "small": ("Small", "20200106", 25),
    "later": ("Large", "20210105", 40),
}
"""Each one's patient, date, and left nodule in mm."""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two flagged studies wait. The HL7 receiver takes only what is signed."""
    folder = tmp_path_factory.mktemp("site")
    ris = Ris()
    more = (
        f'[[destinations]]\nkind = "hl7"\nhost = "{LOOPBACK}"\nport = {ris.destination["port"]}\nafter = "signature"\n'
        '[inference]\nguideline = "acr-2017"\n'
    )
    with (
        run_orthanc(folder / "orthanc") as pacs,
        serving_node(folder, pacs=pacs, more=more) as port,
        run_chromium() as browser,
        open_page(browser, viewport={"width": 1400, "height": 900}) as page,
    ):
        site = SimpleNamespace(folder=folder, port=port, pacs=pacs, ris=ris, page=page)
        errors = []
        page.on("pageerror", errors.append)
        for name in ("small", "large"):
            send(site, name)
        set_password(page, first_link(folder))
        press(page, "Access", "link")
        form = page.locator("form", has=page.get_by_label("Name of a new user"))
        form.get_by_label("Name of a new user").fill("anna")
        form.get_by_label("Full name").fill("Röntgen, Anna")
        form.get_by_label("Role").select_option("radiologist")
        press(page, "Add user")
        expect(page.locator("#secret")).to_contain_text("/welcome")
        link = page.locator("#secret").inner_text()
        press(page, "Log out")
        expect(page.get_by_role("button", name="Log in")).to_be_visible()
        set_password(page, link)
        yield site
    ris.stop()
    assert errors == []
    assert "Secret" not in (folder / "node.log").read_text()


def send(site, name):
    patient, day, size_mm = SCANS[name]
    body = make_phantom(nodules={Side.LEFT: size_mm})
    images = export_series(body, patient_name=f"{patient}^Pat", patient_id=patient, accession_number=name)
    for image in images:
        image.update({"StudyDate": day, "PatientBirthDate": "19500607"})
    storescu(save_series(images, site.folder / name), port=site.port)
    newest_report(site, name, count=1)


def newest_report(site, accession, *, count):
    """The SR in the PACS, once that holds ``count`` of this study."""
    found = f'{{"Level": "Instance", "Query": {{"AccessionNumber": "{accession}", "Modality": "SR"}}}}'
    wait_until(lambda: site.pacs.fetch("/tools/find", found).count(b'"') >= 2 * count, what="the report")
    reports = [each for each in site.pacs.datasets() if (each.Modality, each.AccessionNumber) == ("SR", accession)]
    assert len(reports) == count
    return max(reports, key=lambda report: report.SeriesNumber)


def newest_message(site, accession, *, count):
    def messages():
        return [each for each in site.ris.messages if str(each.segment("OBR")[3]) == accession]

    wait_until(lambda: len(messages()) >= count, what="the HL7 message")
    assert len(messages()) == count
    return observations(messages()[-1])


def open_study(page, patient):
    press(page, "Studies", "link")
    page.get_by_role("link", name=f"{patient}, Pat").last.click()
    expect(page.locator(".viewer .image")).to_contain_text("Image")


def click_at(page, point_mm):
    """Bring the point to the middle of the axial pane, and click there with the mouse."""
    show = """async (point) => {
        const { viewer } = await import("/static/viewer/controls.js");
        viewer.moveTo(point);
        viewer.axial.showAround(point, 190);
        await new Promise(requestAnimationFrame);
    }"""
    page.evaluate(show, point_mm)
    page.get_by_role("img", name="Axial view").click()


def long_axis_mm(report):
    return [float(item.MeasuredValueSequence[0].NumericValue) for item in named(report, "Long axis")]


def test_judge_confirm_and_follow_up(site):
    page = site.page
    press(page, "Queue", "link")
    expect(page.get_by_role("rowheader")).to_have_text(["Large, Pat", "Small, Pat"])
    for key, patient in (("n", "Large"), ("n", "Small"), ("p", "Large")):
        page.wait_for_load_state()
        page.keyboard.press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{patient}, Pat")
    expect(page.locator(".viewer .image")).to_contain_text("Image")
    page.wait_for_load_state()
    unsigned = newest_report(site, "large", count=1)
    page.keyboard.press("c")
    page.keyboard.press("s")
    sent = page.get_by_role("region", name="What will be sent")
    expect(sent).to_contain_text("To pacs: a verified SR and images. This replaces")
    expect(sent).to_contain_text("To hl7: an HL7 message")
    page.wait_for_load_state()
    impression = sent.locator(".copyable").inner_text()
    expect(page.get_by_text("Filled in from ACR 2017")).to_be_visible()
    page.get_by_label("Follow up").check()
    page.get_by_role("textbox", name="What").fill("=Secret CT")
    page.get_by_label("By", exact=True).fill("2020-07-01")
    page.get_by_label("Note").fill("Secret note")
    assert not [each for each in site.ris.messages if "large" in str(each)]
    press(page, "Sign as Röntgen, Anna and send")

    report = newest_report(site, "large", count=2)
    assert (report.VerificationFlag, report.VerifyingObserverSequence[0].VerifyingObserverName) == (
        "VERIFIED",
        "Röntgen^Anna",
    )
    assert (texts(report, "Impression"), dciodvfy(report)) == ([impression], [])
    assert (boxes(report), long_axis_mm(report)) == (boxes(unsigned), long_axis_mm(unsigned))
    message = newest_message(site, "large", count=1)
    assert (message["MMGA-SIGNED-BY"], message["MMGA-LEFT-DECISION"][:9]) == ("Röntgen^Anna", "confirmed")
    assert impression in message["MMGA-IMPRESSION"]
    assert "Secret" not in f"{report}{message}"

    send(site, "later")
    press(page, "Follow-ups", "link")
    press(page, "Overdue", "link")
    page.wait_for_url(lambda url: url.endswith("overdue"))
    expect(page.get_by_role("row", name="Large, Pat")).to_contain_text("mm longer")
    with page.expect_download() as download:
        press(page, "Export as CSV", "link")
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["status"], row["what"], row["later_accession"]) == ("overdue", "'=Secret CT", "later")
    press(page, "Large, Pat", "link")
    page.wait_for_url("**/follow-ups/1")
    assert page.get_by_role("img", name="Coronal view").evaluate("image => image.naturalWidth") > 0
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Mark as done")
    expect(page.locator(".titled .state")).to_have_text("Done")


def test_dismiss_then_add_by_a_click(site):
    page = site.page
    open_study(page, "Small")
    study = page.evaluate("fetch('/api' + location.pathname).then(it => it.json())")
    lesion = study["sides"]["left"]["lesion"]
    x, y, z = lesion["centre_mm"]
    page.get_by_label("Dismiss").check()
    press(page, "Review and sign")
    expect(page.get_by_text("withdraws the flag on the left")).to_be_visible()
    expect(page.get_by_text("To hl7: nothing")).to_be_visible()
    press(page, "Sign as")

    withdrawal = newest_report(site, "small", count=2)
    assert (withdrawal.VerificationFlag, flags(withdrawal)["left"], dciodvfy(withdrawal)) == ("VERIFIED", "Absent", [])

    page.get_by_text("Change the decision").click()
    left, right = (page.get_by_role("group", name=f"Decision on the {side} gland") for side in Side)
    for side, point_mm, answer in [
        (right, [x, y, z], "the point lies on the patient's left"),
        (right, [-150, -150, z], "nothing could be outlined"),
        (left, [x, y, z], "Your lesion measures"),
    ]:
        side.locator("[data-mark]").click()
        click_at(page, point_mm)
        expect(side).to_contain_text(answer)
    press(page, "Review and sign")
    page.wait_for_url(lambda url: "/sign?" in url)
    for side in Side:
        page.get_by_role("region", name=f"{side} adrenal gland").get_by_label("No follow-up").check()
    press(page, "Sign as")

    report = newest_report(site, "small", count=3)
    assert (report.VerificationFlag, set(boxes(report)), dciodvfy(report)) == ("VERIFIED", {"left", "right"}, [])
    assert long_axis_mm(report) == [pytest.approx(lesion["long_axis_mm"], rel=0.3)]
    message = newest_message(site, "small", count=1)
    assert [message[f"MMGA-{side.name}-DECISION"][:5] for side in Side] == ["added", "added"]
    assert ("MMGA-LEFT-LONG" in message, "MMGA-RIGHT-LONG" in message) == (True, False)
