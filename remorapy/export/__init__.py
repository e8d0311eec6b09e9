"""`remorapy export`: a module for each format, with `write(selection, path)`."""
