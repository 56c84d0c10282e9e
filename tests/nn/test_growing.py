"""An encoder belongs to one fit, and follows that fit's partial_fit with its optimizer."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch import optim

import pdp
from pdp.nn import Encoder

FIRST = {"a": ["p", "p", "q"], "b": [["u"], ["u", "v"], []], "x": [1.0, 2.0, 4.0]}
OTHER = {"a": ["q", "q", "p"], "b": [["v"], ["u", "v"], []], "x": [1.0, 3.0, 4.0]}
LATER = {"a": ["q", "r", "r"], "b": [["w"], ["u", "v"], []], "x": [1.5, 2.5, 7.0]}


def fitted(spec, data, name="a"):
    return pdp.Preprocessor({name: spec}).fit(data)


MISMATCHES = {
    "category": (pdp.CategoricalFeature(), None),
    "list": (pdp.ListFeature(column="b"), None),
    "text": (pdp.TextFeature(), None),
    "padded": (pdp.TextFeature(output="padded", max_length=2), None),
    "cross": (pdp.CrossFeature(columns=["a", "x"]), None),
    "bins": (pdp.NumericalFeature(column="x", bins=3), None),
    "given": tuple(pdp.CategoricalFeature(vocabulary=list(own)) for own in ("pq", "qp")),
    "seed": tuple(pdp.CategoricalFeature(hash_buckets=9, hash_seed=seed) for seed in (0, 1)),
    "buckets": tuple(pdp.CategoricalFeature(hash_buckets=count) for count in (9, 10)),
    "transform": tuple(pdp.NumericalFeature(column="x", transform=t) for t in ("log", "sqrt")),
}


@pytest.mark.parametrize("case", MISMATCHES)
def test_another_fit_is_refused_on_every_path(case):
    spec, other_spec = MISMATCHES[case]
    pre, other = fitted(spec, FIRST), fitted(other_spec or spec, OTHER)
    encoder = Encoder(pre.schema)
    encoder(fitted(spec, FIRST)(FIRST))
    with pytest.raises(pdp.DataError, match="not from the fit"):
        encoder(other(FIRST))
    with pytest.raises(pdp.FileError, match="another encoder"):
        encoder.load_state_dict(Encoder(other.schema).state_dict())
    with pytest.raises(pdp.OptionError, match="cannot grow"):
        encoder.grow(other.partial_fit(LATER).schema)


def test_another_fit_is_refused_within_a_module_and_when_compiled():
    pre, other = (fitted("categorical", data) for data in (FIRST, OTHER))
    model = torch.nn.Sequential(Encoder(pre.schema))
    compiled = torch.compile(model, backend="eager")
    compiled(pre(FIRST))
    with pytest.raises(pdp.DataError, match="not from the fit"):
        compiled(other(FIRST))
    torch.compiler.reset()
    model.load_state_dict(torch.nn.Sequential(Encoder(other.schema)).state_dict())
    with pytest.raises(pdp.DataError, match="stand for other values"):
        model(pre(FIRST))


def test_growth_is_followed_across_fits_and_files_but_not_to_a_sibling(tmp_path):
    pre = fitted("categorical", FIRST)
    encoder, behind, sibling = Encoder(pre.schema), Encoder(pre.schema), copy.deepcopy(pre)
    pre.partial_fit(LATER).save(tmp_path / "pre.pdp")
    pre = pdp.load(tmp_path / "pre.pdp").partial_fit({"a": ["s"]})
    encoder.grow(pre.schema)(pickle.loads(pickle.dumps(pre(LATER))))
    behind.load_state_dict(encoder.state_dict())
    assert torch.equal(behind.table("a"), encoder.table("a"))
    with pytest.raises(pdp.OptionError, match="did not grow"):
        encoder.grow(sibling.partial_fit({"a": ["x", "y", "z"]}).schema)


def test_a_given_vocabulary_can_be_lengthened():
    short, long = (fitted(pdp.CategoricalFeature(vocabulary=list(v)), FIRST) for v in ("p", "pqr"))
    assert len(Encoder(short.schema).grow(long.schema).table("a")) == 6


OPTIMIZERS = {
    "adam": (partial(optim.AdamW, amsgrad=True), False),
    "sparse adam": (optim.SparseAdam, True),
    "adagrad": (partial(optim.Adagrad, initial_accumulator_value=0.5), False),
    "sparse momentum": (partial(optim.SGD, lr=0.1, momentum=0.9), True),
    "adafactor": (optim.Adafactor, False),
}


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize("case", OPTIMIZERS)
def test_kept_rows_keep_their_state_and_reused_rows_start_fresh(case, grows):
    make, sparse = OPTIMIZERS[case]
    features = {
        "b": pdp.ListFeature(max_size=None if grows else 2),
        "a": pdp.CategoricalFeature(max_size=2, evict_after=1),
        "x": "numerical",
    }
    pre = pdp.Preprocessor(features).fit(FIRST)
    encoder = Encoder(pre.schema, sparse=sparse, id_dropout=0)
    weight = encoder.ids.groups[0].embedding.weight
    optimizers = [make([weight]), optim.Adam(p for p in encoder.parameters() if p is not weight)]

    def step(data):
        encoder.zero_grad()
        encoder(pre(data)).sin().sum().backward()
        for optimizer in optimizers:
            optimizer.step()

    def by_value():
        states = [s.to_dense() for s in optimizers[0].state[weight].values() if torch.is_tensor(s)]
        tensors = [weight.detach(), *(s for s in states if s.shape[:1] == weight.shape[:1])]
        return {
            value: [
                tensor[encoder.ids.groups[0].spans[name][0] + id_].clone() for tensor in tensors
            ]
            for name in "ab"
            for value, id_ in pre.vocabulary(name).items()
        }

    step(FIRST)
    before = by_value()
    encoder.grow(pre.partial_fit(LATER).schema, optimizer=optimizers)
    after = by_value()
    assert pre.vocabulary("a") == {"r": 3, "q": 4} and ("w" in after) == grows
    assert all(all(map(torch.equal, before[value], after[value])) for value in "quv")
    row, *states = after["r"]
    assert torch.equal(row, encoder.table("a")[2]) and not torch.equal(row, before["p"][0])
    assert states and all((state == (0.5 if case == "adagrad" else 0)).all() for state in states)
    step(LATER)


def test_an_optimizer_that_cannot_follow_changes_nothing():
    model = pdp.PreprocessingModel({"a": "categorical"}).fit(FIRST)
    with pytest.raises(pdp.OptionError, match="LBFGS"):
        model.partial_fit(LATER, optimizer=optim.LBFGS(model.parameters()))
    assert len(model.encoder.table("a")) == 5 == model.preprocessor.schema["a"].cardinality


@pytest.mark.parametrize("sparse", [False, True])
def test_a_sequence_has_the_row_of_each_id_at_its_position(sparse):
    features = {
        "a": "categorical",
        "b": pdp.ListFeature(),
        "fixed": pdp.ListFeature(column="b", max_length=4),
        "padded": pdp.TextFeature(column="a", output="padded", max_length=2),
        "n": pdp.ListFeature(numeric=True),
    }
    data = FIRST | {"n": [[], [2.5], [1.0, 3.0]]}
    pre = pdp.Preprocessor(features).fit(data)
    encoder, batch = Encoder(pre.schema, sparse=sparse).eval(), pre(data)
    for name, length in {"b": 2, "fixed": 4, "padded": 2}.items():
        embeddings, mask = encoder.sequence(batch, name)
        assert mask.shape == (3, length) and not embeddings[~mask].any()
        for row, ids in enumerate(batch[name].tolist()):
            wanted = encoder.table(name)[[id_ for id_ in ids if id_]]
            assert torch.equal(embeddings[row, : len(wanted)], wanted)
            assert mask[row].sum() == len(wanted)
    embeddings.sum().backward()
    assert encoder.ids.groups[0].embedding.weight.grad.is_sparse == sparse
    assert encoder.sequence(batch, "n")[0][..., 0].tolist() == [[0, 0], [2.5, 0], [1, 3]]
    assert encoder.sequence(batch.slice_rows(0, 0), "b")[0].shape == (0, 0, 16)
    with pytest.raises(pdp.OptionError, match="'a' is not a list"):
        encoder.sequence(batch, "a")
