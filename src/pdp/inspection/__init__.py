"""Reports on data, and on its drift from a fit."""
