"""Networks, their heads and their training."""
