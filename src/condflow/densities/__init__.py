"""The families of densities: flows, Gaussian mixtures, and transformed targets."""
