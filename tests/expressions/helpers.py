"""Computes expressions through the public API, as plain lists."""

import pdp

GAP = -987654.25


def number(expression):
    return pdp.PassthroughFeature(column=expression, dtype="float64", impute=GAP)


def plain(pre, batch, name):
    """A feature's values, with None for missing ones."""
    if isinstance(pre.features[name], pdp.PassthroughFeature):
        return [None if value == GAP else value for value in batch[name].tolist()]
    return pre.inverse_transform({name: batch[name]})[name]


def computed(expression, data, rows=None, kind=number, **options):
    """Fits on ``data``, and returns the expression for ``rows``, by default the same ones."""
    pre = pdp.Preprocessor({"it": kind(expression)}, **options).fit(data)
    return plain(pre, pre(data if rows is None else rows), "it")


def category(expression):
    return pdp.CategoricalFeature(column=expression)
