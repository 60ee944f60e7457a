"""What is under test, and the worker process that it runs in."""
