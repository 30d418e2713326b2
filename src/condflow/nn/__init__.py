"""The MLP, the heads and the loss: the Normalizing Flow Network itself."""
