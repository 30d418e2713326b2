"""The accuracy benchmark: condflow beside its peers on real tables."""
