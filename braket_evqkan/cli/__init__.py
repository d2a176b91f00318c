"""The `evqkan` command, one module per subcommand."""
