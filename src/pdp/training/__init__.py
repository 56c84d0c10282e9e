"""Splitting data, ``pdp.train`` and the ``Predictor`` that it returns."""
