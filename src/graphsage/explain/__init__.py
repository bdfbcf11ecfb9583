"""Attribution of one prediction to neighbors and input columns."""
