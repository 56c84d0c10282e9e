"""Files and frames as Arrow tables."""
