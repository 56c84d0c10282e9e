"""The parts of the data service that need Ray. ``DataService`` imports them on first use."""
