"""The `clsched` command."""
