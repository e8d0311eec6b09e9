"""The HTML pages: their charts and tables, packed into one file."""
