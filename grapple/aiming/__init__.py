"""Aims the generator at one target: finds graphs on which it fires, and their near misses."""
