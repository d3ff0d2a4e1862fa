"""Sphinx settings. `make docs` builds the site."""

# Imported by autodoc instead, PyTensor would flood Sphinx's log.
import pymc_theories

project = pymc_theories.__name__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 3
default_role = "py:obj"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False
