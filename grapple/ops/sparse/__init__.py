"""Ops on sparse and ragged tensors, which a graph passes around as their dense parts."""
