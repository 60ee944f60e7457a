"""What passes are made with: the graph that they edit, rules, and the pipeline."""
