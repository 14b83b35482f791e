"""The `unlost` command. Each module adds its subcommands with `register(subparsers)`."""
