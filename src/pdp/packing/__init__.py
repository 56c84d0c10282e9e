"""Raw columns as the plain tensors that operators read."""
