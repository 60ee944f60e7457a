"""Tells rounding from a wrong result."""
