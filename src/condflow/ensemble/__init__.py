"""Many networks as one model: candidates, early stopping, stacking weights and calibration."""
