"""Remakes docs/inbox.png: the real page, showing the invented work of sample_work.py."""

from pathlib import Path
from tempfile import TemporaryDirectory

from binary import Clotho
from browser import DESKTOP, chromium, settle
from common import ROOT
from sample_work import record_all
from scripted import Scripted, running


def main() -> None:
    with (
        TemporaryDirectory() as home,
        running(Scripted()) as upstream,
        Clotho(Path(home)).serve("--upstream", upstream.url) as served,
        chromium() as browser,
    ):
        record_all(served, upstream)
        page = browser.new_page(viewport=DESKTOP)
        page.goto(served.url)
        settle(page)
        page.screenshot(path=ROOT / "docs/inbox.png")


if __name__ == "__main__":
    main()
