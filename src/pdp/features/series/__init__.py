"""The parts of ``TimeSeriesFeature``: lengths, window plans, and the windows of one order."""
