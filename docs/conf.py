import sklearn_treestab

project = "sklearn-treestab"
release = sklearn_treestab.__version__
copyright = "the sklearn-treestab developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False


def skip_scikit_learn(app, what, name, member, skip, options):
    """Leave out inherited methods, whose text links into scikit-learn's own site."""
    module = getattr(member, "__module__", None) or ""
    return True if module.startswith("sklearn.") or name.endswith("_request") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_scikit_learn)
