"""What runs a whole item: the reference interpreter, or real TensorFlow."""
