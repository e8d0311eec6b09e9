"""Jinja2 templates of the summary, the HTML page and the module files."""
