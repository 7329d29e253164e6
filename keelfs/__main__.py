"""`python -m keelfs`."""

from keelfs.cli import main

main()
