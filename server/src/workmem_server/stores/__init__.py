"""Where conversations are kept. A store loads and commits; it holds no rules."""
