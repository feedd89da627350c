"""The HTTP port: REST, the inspector, metrics and health. It is imported only when `http` is set."""
