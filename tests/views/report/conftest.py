import pytest

from tests.support.browser import NAMES, chromium
from tests.support.programs import require


@pytest.fixture(scope="module")
def browser():
    with chromium(require(*NAMES)) as browser:
        yield browser


@pytest.fixture
def visit(sandbox, browser):
    """Write a report and open it. A script error, or any request but for the page, fails."""
    trouble, pages = [], []

    def visit(*arguments, width=1400, height=900, **options):
        path = sandbox.work / f"report-{len(pages)}.html"
        result = sandbox.cli("report", *arguments, "-o", path)
        assert result.returncode == 0, result.stderr
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        pages.append(page)
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on("request", lambda sent: sent.url == path.as_uri() or trouble.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert trouble == []
