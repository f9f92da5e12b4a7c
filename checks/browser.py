"""The system's Chromium, driven by Playwright. No browser is ever downloaded."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, Page, ViewportSize, expect, sync_playwright

DESKTOP = ViewportSize(width=1280, height=800)
PHONE = ViewportSize(width=360, height=740)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    path = os.environ.get("CLOTHO_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "Install Chromium (Debian: apt-get install chromium), or name it in CLOTHO_CHROMIUM."
    expect.set_options(timeout=30_000)  # The page polls every few seconds, and the machine may be busy.
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=QUIET)) as browser,
    ):
        yield browser


def settle(page: Page) -> None:
    """Waits until the page would take a verdict, as anybody who reads before rating does."""
    expect(page.locator(".bar [aria-disabled]").first).to_have_attribute("aria-disabled", "false")
