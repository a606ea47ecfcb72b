"""The entry point of `cliplab`, and of `python -m cliplab`, which is how torchrun starts it."""


def main() -> None:
    # A grader's worker imports this file again, before it has chosen the student's project.
    from cliplab.commands import cli

    cli.main()


if __name__ == "__main__":
    main()
