"""The templates, styles and scripts from which a page is put together."""
