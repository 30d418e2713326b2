"""The mathematics of the kernel estimators. All three predict mixtures of Gaussians."""
