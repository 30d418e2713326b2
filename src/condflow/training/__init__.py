"""Training one network: the optimiser, its batches and their compilation."""
