"""Column encoders, which map each cell of a raw column to a row of float32 features."""
