"""Search and prompt assembly. As pure as the core."""
