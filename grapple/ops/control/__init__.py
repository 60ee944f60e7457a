"""Control flow, old and new."""
