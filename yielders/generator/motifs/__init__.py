"""Motifs: each adds a few ops, of a kind that rewrites look for, to the graph under way."""
