"""Fixed graphs: staged ones, power iteration and training steps."""
