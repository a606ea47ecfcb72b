"""`python -m cliplab`, which is how torchrun starts it."""

from cliplab.commands.cli import main

main()
