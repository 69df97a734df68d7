"""The `kmopt` command."""
