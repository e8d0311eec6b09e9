"""`python -m remorapy`."""

from remorapy.cli import main

main()
