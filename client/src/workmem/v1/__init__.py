"""Code generated from proto/workmem/v1 by `make generate`."""
