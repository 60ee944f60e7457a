"""Arithmetic, logic, reductions and matrix products."""
