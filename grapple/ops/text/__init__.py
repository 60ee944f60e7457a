"""Ops on strings: hashing, editing, splitting and formatting."""
