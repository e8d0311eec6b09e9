"""`remorapy scale`: runs a command at several sizes, and says which to ask for."""
