"""`Target`, its inference, and the latent axis on which densities are fitted."""
