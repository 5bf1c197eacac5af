"""Headless browsers."""

import os
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

IS_FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"
NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def firefox(path):
    """The system's own Firefox, over WebDriver BiDi."""
    preferences = {"ui.useOverlayScrollbars": 1}  # As in headless Chromium, they take no room.
    with (
        sync_playwright() as playwright,
        playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=preferences
        ) as browser,
    ):
        yield browser
