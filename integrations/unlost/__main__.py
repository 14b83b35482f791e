"""`python -m unlost` is the `unlost` command."""

from unlost.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
