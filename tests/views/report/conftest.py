import re
from itertools import count

import pytest
from playwright.sync_api import expect

from tests.support.browser import IS_FIREFOX, NAMES, chromium, firefox
from tests.support.programs import require

# What a browser logs when the viewer has ended, or has lost a session to pruning.
# A viewer that ends in the middle of an answer leaves it empty or short.
EXPECTED = re.compile("net::ERR_(CONN|SOCKET|EMPTY_RESPONSE|CONTENT_LENGTH)|status of 404")
PATIENCE_MS = 60_000  # A busy machine can take longer than Playwright waits by default.
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    launch, names = (firefox, ("firefox-esr", "firefox")) if IS_FIREFOX else (chromium, NAMES)
    with launch(require(*names)) as browser:
        yield browser


@pytest.fixture
def new_page(browser):
    """Open an address. A script error, or a request for what is not below `own`, fails."""
    trouble, pages = [], []

    def new_page(address, own, width=1400, height=900, **options):
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        pages.append(page)
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda said: EXPECTED.search(said.text) or trouble.append(said))
        page.on("request", lambda sent: sent.url.startswith(own) or trouble.append(sent.url))
        page.goto(address)
        return page

    yield new_page
    for page in pages:
        page.close()
    assert trouble == []


@pytest.fixture
def visit(sandbox, new_page):
    """Write a report and open it."""
    numbers = count()

    def visit(*arguments, **options):
        path = sandbox.work / f"report-{next(numbers)}.html"
        result = sandbox.cli("report", *arguments, "-o", path)
        assert result.returncode == 0, result.stderr
        return new_page(path.as_uri(), path.as_uri(), **options)

    return visit


@pytest.fixture
def serve(sandbox):
    """Start the viewer, and return its process and the address that it prints."""

    def serve(*arguments):
        command = sandbox.python, "-m", "sfa_logging", "view", "--no-browser"
        process = sandbox.start(*command, *arguments)
        address = process.stdout.readline().strip()
        assert address, process.stderr.read()
        return process, address

    return serve


@pytest.fixture
def view(serve, new_page):
    def view(*arguments, **options):
        _, address = serve(*arguments)
        return new_page(address, address.rpartition("/")[0], **options)

    return view
