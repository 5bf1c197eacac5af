"""Places on the page of a session."""

RECORD = {"SFA_LOGGING_RECORD": "1"}


def row(page, name):
    return page.get_by_role("treeitem").filter(has=page.get_by_text(name, exact=True))


def chosen(page):
    return page.locator("[aria-selected=true] .name")


def tile(page, label):
    return page.locator(".tile", has_text=label).locator("dd")
