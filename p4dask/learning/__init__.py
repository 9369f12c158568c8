"""Training on a store, validating on left-out regions, and ranking tiles for volunteers."""
