"""What the networks read: encodings, base learners, imputation and screening."""
