"""The inputs that are tried after an item's own, chosen by what the rewrite changed."""
