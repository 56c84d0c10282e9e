import torch
from torch.utils import _pytree

import pdp


def fitted(feature, values):
    """A preprocessor of one feature, "x"."""
    return pdp.Preprocessor({"x": feature}).fit({"x": values})


def outputs(batch):
    """Every tensor of a batch, by the name of its feature."""
    found = {}
    for output in batch.schema:
        value = batch[output.name]
        if isinstance(value, pdp.JaggedTensor):
            value = [value.values(), value.lengths().long(), value.weights_or_none()]
            value = [tensor for tensor in value if tensor is not None]
        found[output.name] = value
    if batch.labels is not None:
        found["<labels>"] = batch.labels
    return found


def assert_same(found, expected, tolerance=0.0):
    torch.testing.assert_close(outputs(found), outputs(expected), rtol=tolerance, atol=tolerance)


def tensors_of(batch):
    return _pytree.tree_leaves(outputs(batch))
