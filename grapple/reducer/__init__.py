"""Shrinks a failing item while its verdict stays the same."""
