"""One model's hyperparameters, with its other parameters integrated out given those."""
