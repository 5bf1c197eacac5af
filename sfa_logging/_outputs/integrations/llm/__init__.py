def install() -> None:
    pass


def uninstall() -> None:
    pass
