"""The `workmem` command."""
