"""From a dataset of raw columns to tensors. Encoders are fitted once, in training, and stored in the model."""
