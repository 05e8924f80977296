"""The Chromium on PATH, headless and held to loopback, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.console import PASSWORD
from support.peers import LOOPBACK, program

TIMEOUT_MS = 120_000  # Long, so that a loaded machine passes too.
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",  # No other host can be reached, by name or by number.
)


@contextmanager
def run_chromium(*, webgl=False):
    """A Playwright ``Browser``. ``webgl`` has the CPU stand in for a graphics card."""
    executable = program("chromium", package="chromium")
    graphics = ("--use-angle=swiftshader", "--enable-unsafe-swiftshader") if webgl else ("--disable-gpu",)
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=[*_FLAGS, *graphics], timeout=TIMEOUT_MS)
        with browser:
            yield browser


@contextmanager
def open_page(browser, **options):
    """A ``Page`` with cookies and storage of its own. ``options`` are those of ``Browser.new_context``."""
    with browser.new_context(service_workers="block", **options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        yield context.new_page()


def press(page, name, role="button"):
    page.get_by_role(role, name=name).first.click()


def set_password(page, link):
    page.goto(link)
    page.get_by_label("New password").fill(PASSWORD)
    page.get_by_label("The same again").fill(PASSWORD)
    press(page, "Set the password")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()
