"""Sphinx's settings, for `make docs`."""

import sys
from pathlib import Path

import ingle

sys.path.insert(0, str(Path(__file__).parents[1] / "tools"))

project = "Ingle"
release = ingle.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "api_pages"]

myst_heading_anchors = 3
autodoc_typehints = "none"  # They name private aliases. Editors and type checkers show them.
autodoc_preserve_defaults = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"Ingle {release}"
html_show_copyright = False
html_copy_source = False
