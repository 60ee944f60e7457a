"""Completes a model into an item that is ready to run."""
