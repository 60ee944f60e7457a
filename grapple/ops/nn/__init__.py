"""The layers of neural networks, and their gradients."""
