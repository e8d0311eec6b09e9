"""One module per subcommand, each with `main(arguments)`. A leading `_` marks an internal one."""
