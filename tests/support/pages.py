"""Places on the page of a session."""

from tests.support.sandbox import wait_until

RECORD = {"SFA_LOGGING_RECORD": "1"}
SCREENS = {"laptop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 800}}
# It scrolls to the first row of a name, since only the rows in view are elements.
_SCROLL_TO_ROW = """(name) => {
    const place = timeline.listed.findIndex((row) => row.name === name);
    byId("tree").scrollTop = (place * byId("rows").offsetHeight) / timeline.listed.length;
    return timeline.listed[place].key;
}"""


def row(page, name):
    return page.get_by_role("treeitem").filter(has=page.get_by_text(name, exact=True))


def open_row(page, name):
    """Click the first row of a name, wherever in the list it is, and return its details."""
    page.get_by_role("treeitem").first.wait_for()
    key = page.evaluate(_SCROLL_TO_ROW, name)
    page.locator(f"#row-{key}").click()
    return page.get_by_label("Details")


def copied_by(button):
    """Click a button that copies, and return the text once it has reached the clipboard."""
    page = button.page
    page.evaluate("navigator.clipboard.writeText('')")
    button.click()
    return wait_until(lambda: page.evaluate("navigator.clipboard.readText()"))


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def chosen(page):
    return page.locator("[aria-selected=true] .name")


def tile(page, label):
    return page.locator(".tile", has_text=label).locator("dd")
