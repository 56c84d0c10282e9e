"""The learned half: layers that see only tensors and the schema."""
