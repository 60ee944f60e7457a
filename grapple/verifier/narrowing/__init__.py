"""What a made-up trial has to run: only the part in which two graphs can differ."""
