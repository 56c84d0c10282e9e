"""Each block does what it is for."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import pdp
from pdp.nn import (
    ContrastivePretrainer,
    Encoder,
    GatedLinearUnit,
    GatedResidualNetwork,
    Group,
    MixtureOfExperts,
    MultiResolutionAttention,
    TabularAttention,
    TransformerBlock,
    VariableSelection,
)
from pdp.schema import Schema
from tests.nn.helpers import (
    EVERY_KIND,
    batch_of,
    category,
    full_encoder,
    number,
    random_batch,
    shake,
    train,
    with_head,
)


def held_out_error(encoder, target, steps=80):
    """The squared error of a linear head, which on its own can only add features up."""
    model = with_head(encoder)
    seen, unseen = (random_batch(encoder.schema, 256, seed) for seed in (1, 2))
    train(model.parameters(), lambda: F.mse_loss(model(seen)[:, 0], target(seen)), steps)
    return F.mse_loss(model.eval()(unseen)[:, 0], target(unseen))


class TestGates:
    def test_a_gated_linear_unit_is_linear_times_sigmoid(self):
        unit, x = GatedLinearUnit(4, output_dim=3), torch.randn(5, 4)
        both = x @ unit.linear.weight.T + unit.linear.bias
        assert_close(unit(x), both[:, :3] * both[:, 3:].sigmoid())

    def test_a_shut_gate_leaves_the_normalised_input(self):
        block, x = GatedResidualNetwork(4, hidden_dim=7), torch.randn(5, 2, 4)
        assert not torch.allclose(block(x), F.layer_norm(x, [4]), atol=1e-2)
        nn.init.constant_(block.network.gated[-2].bias[4:], -1e4)
        assert_close(block(x), F.layer_norm(x, [4]))

    def test_a_gated_residual_network_learns_a_product(self):
        block, x = GatedResidualNetwork(2, hidden_dim=16, output_dim=1), torch.randn(256, 2)
        train(block.parameters(), lambda: F.mse_loss(block(x)[:, 0], x.prod(1)), 100)
        assert F.mse_loss(block(x)[:, 0], x.prod(1)) < 0.05


class TestSelection:
    SCHEMA = Schema([*(number(f"x{i}") for i in range(5)), category("c", 9)])

    @pytest.mark.parametrize(
        ("name", "target"),
        [("x3", lambda b: 3 * b["x3"][:, 0]), ("c", lambda b: 6.0 * (b["c"] % 2) - 3)],
    )
    def test_it_finds_the_informative_column_among_noise(self, name, target):
        encoder = Encoder(self.SCHEMA, blocks=[VariableSelection()], token_dim=8)
        held_out_error(encoder, target)
        importances = encoder.feature_importances(random_batch(self.SCHEMA, 200))
        assert sum(importances.values()) == pytest.approx(1)
        assert importances.pop(name) > 2 * max(importances.values())

    def test_untrained_it_favours_no_feature(self):
        importances = VariableSelection(4, 5).feature_importances(torch.randn(9, 5, 4))
        assert_close(importances, torch.full([5], 0.2))

    def test_importances_average_over_rows_and_leave_the_mode(self):
        blocks = [Group("dense", [VariableSelection(dropout=0.5)])]
        encoder, batch = shake(Encoder(self.SCHEMA, blocks=blocks)), random_batch(self.SCHEMA, 10)
        whole = encoder.feature_importances(batch)
        parts = encoder.feature_importances([batch.slice_rows(0, 1), batch.slice_rows(1)])
        assert list(whole) == [f"x{i}" for i in range(5)]
        assert parts == pytest.approx(whole, abs=1e-6) and encoder.training


class TestAttention:
    @pytest.mark.parametrize(
        "block", [None, TransformerBlock, TabularAttention, MultiResolutionAttention]
    )
    def test_it_learns_an_interaction_that_a_sum_cannot(self, block):
        schema = Schema([number("x"), category("flip", 5), number("noise")])
        encoder = Encoder(schema, blocks=[block(heads=2)] if block else [], token_dim=16)
        error = held_out_error(encoder, lambda b: b["x"][:, 0] * (2.0 * b["flip"] - 7))
        assert error < 0.2 if block else error > 0.8

    def test_a_transformer_block_agrees_with_torchs(self):
        ours = shake(TransformerBlock(8, heads=2, hidden_dim=5))
        theirs = nn.TransformerEncoderLayer(8, 2, 5, 0, "gelu", batch_first=True, norm_first=True)
        attention, network = ours.attention, ours.feed_forward.network
        theirs.norm1, theirs.self_attn.out_proj = attention.norm, attention.output[0]
        theirs.norm2, theirs.linear1, theirs.linear2 = network[0], network[1], network[4]
        for name in ("weight", "bias"):
            parts = [getattr(part, name) for part in (attention.queries, attention.keys_and_values)]
            getattr(theirs.self_attn, f"in_proj_{name}").data = torch.cat(parts)
        tokens = torch.randn(3, 5, 8)
        assert_close(ours(tokens), theirs(tokens))

    @pytest.mark.parametrize("across_rows", [False, True])
    def test_rows_see_each_other_only_on_request(self, across_rows):
        block, tokens = TabularAttention(8, across_rows=across_rows), torch.randn(6, 3, 8)
        alike = torch.allclose(block(tokens)[:2], block(tokens[:2]), atol=1e-5)
        assert alike != across_rows

    def test_numbers_see_the_rest_but_not_the_other_way(self):
        block, tokens = MultiResolutionAttention(8, 4, numeric=[1, 3]), torch.randn(2, 4, 8)

        def reached_from(position):
            changed = tokens.clone()
            changed[:, position] = torch.randn(8)
            return (block(changed) != block(tokens)).any(2).any(0).tolist()

        assert reached_from(1) == [False, True, False, True]
        assert reached_from(0) == [True] * 4


def by_every_expert(block, tokens):
    """The mixture's output, from running every expert on every token."""
    x = block.norm(tokens).flatten(0, 1)
    for depth, (w, b) in enumerate(zip(block.experts.weights, block.experts.biases, strict=True)):
        x = (x.relu() if depth else x) @ w + b
    shares = block.weights(tokens).flatten(0, 1)
    return tokens + torch.einsum("te,etd->td", shares, x).view_as(tokens)


class TestExperts:
    @pytest.mark.parametrize("rows", [1, 64, 300])
    @pytest.mark.parametrize(
        "options",
        [{}, {"top_k": 4, "hidden_dim": [5, 6]}, {"routing": {0: 3, 1: {0: 1, 3: 3}, 2: 3, 3: 3}}],
    )
    def test_dispatch_agrees_with_running_every_expert(self, options, rows):
        block, tokens = shake(MixtureOfExperts(8, 4, **options)), torch.randn(rows, 4, 8)
        outputs = [block(tokens), by_every_expert(block, tokens)]
        assert_close(*outputs)
        gradients = [torch.autograd.grad(x.square().mean(), block.parameters()) for x in outputs]
        assert_close(*gradients)

    def test_work_follows_top_k_not_the_number_of_experts(self):
        def operations(**options):
            with FlopCounterMode(display=False) as counter:
                MixtureOfExperts(16, 8, hidden_dim=64, **options)(torch.randn(1000, 8, 16))
            return counter.get_total_flops()

        assert operations(experts=8, top_k=1) < operations(experts=8, top_k=8) / 5

    def test_experts_specialise(self):
        # Two kinds of token need opposite maps, and an expert is too small to do both.
        kinds = torch.arange(512) % 2
        tokens = torch.randn(512, 1, 4)
        tokens[:, 0, 0] = 4.0 * kinds - 2
        target = tokens + F.layer_norm(tokens, [4]).roll(1, 2) * (2 * kinds - 1).view(-1, 1, 1)

        def fitted(experts):
            block = MixtureOfExperts(4, 1, experts=experts, top_k=1, hidden_dim=4)

            def loss():
                return F.mse_loss(block(tokens), target) + 0.01 * block.balance_loss()

            train(block.parameters(), loss, 150, lr=0.03)
            return block, F.mse_loss(block(tokens), target)

        (block, error), (_, error_alone) = fitted(2), fitted(1)
        use = [block.weights(tokens[kinds == kind]).mean((0, 1)) for kind in (0, 1)]
        assert use[0].argmax() != use[1].argmax() and min(use[0].max(), use[1].max()) > 0.9
        assert error < error_alone / 2

    def test_the_balance_loss_spreads_a_collapsed_router(self):
        block, tokens = MixtureOfExperts(8, 3, top_k=1), torch.randn(200, 3, 8)
        nn.init.constant_(block.feature_bias[:, 0], 4)

        def loss():
            block(tokens)
            return block.balance_loss()

        assert loss() > 3
        train([block.feature_bias], loss, 60, lr=0.1)
        assert loss().item() == pytest.approx(1, abs=0.05)
        assert block.weights(tokens).mean((0, 1)).min() > 0.15
        block.eval()
        assert loss() == 0

    def test_fixed_routes_go_by_name_and_are_reported(self):
        block = MixtureOfExperts(experts=2, routing={"item": {0: 1, 1: 3}, "price": 1})
        encoder = Encoder(EVERY_KIND, blocks=[Group(["item", "price"], [block])])
        shares = encoder.expert_assignments(random_batch(EVERY_KIND, 4))
        assert shares == {"price": [0, 1], "item": [0.25, 0.75]}
        assert encoder.balance_loss() == 0


class TestStacking:
    def test_a_group_leaves_the_other_features_alone(self):
        blocks = [Group("jagged", [TransformerBlock()]), Group(["price"], [nn.Tanh()])]
        encoder, bare = (Encoder(EVERY_KIND, output="keyed", blocks=blocks).eval() for _ in "12")
        bare.load_state_dict(encoder.state_dict())
        bare.blocks = nn.Sequential()
        after, before = (each(random_batch(EVERY_KIND, 4)).to_dict() for each in (encoder, bare))
        changed = [name for name in after if not torch.equal(after[name], before[name])]
        assert changed == ["price", "history", "tags", "words"]
        assert_close(after["price"], before["price"].tanh())

    def test_templates_are_copied_and_sized_blocks_are_used_as_they_are(self):
        template, sized = TransformerBlock(), TransformerBlock(32)
        first, second, third = Encoder(EVERY_KIND, blocks=[template, template, sized]).blocks
        assert third is sized and not list(template.parameters())
        assert not torch.equal(first.attention.queries.weight, second.attention.queries.weight)

    def test_every_weight_of_a_full_stack_gets_a_gradient(self):
        encoder = full_encoder()
        encoder(random_batch(EVERY_KIND, 30)).square().mean().backward()
        assert [name for name, p in encoder.named_parameters() if not p.grad.any()] == []


class TestPretraining:
    def test_it_helps_with_few_labels(self):
        # Each column has 20 values for each of 8 classes; 24 labelled rows show few of them.
        schema = Schema(category(name, 3 + 8 * 20) for name in "abcdef")
        labels = torch.arange(3000) % 8
        batch = batch_of(schema, ids=3 + 8 * torch.randint(20, (3000, 6)) + labels.unsqueeze(1))
        few, held_out = batch.slice_rows(0, 24), batch.slice_rows(2000)

        def accuracy(steps):
            encoder = Encoder(schema, embedding_dim=8)
            task = ContrastivePretrainer(encoder, hidden_dim=32)
            draws = iter(torch.randint(2000, (steps, 128)))
            train(task.parameters(), lambda: task(batch.take_rows(next(draws))), steps)
            model = with_head(encoder, 8)
            train(model.parameters(), lambda: F.cross_entropy(model(few), labels[:24]), 30)
            return (model.eval()(held_out).argmax(1) == labels[2000:]).float().mean()

        assert accuracy(200) > accuracy(0) + 0.15

    def test_only_the_chosen_features_are_swapped_and_each_as_a_whole(self):
        encoder = Encoder(Schema([number("x"), category("a", 900), category("b", 900)]))
        clean = torch.arange(400.0).unsqueeze(1).expand(-1, encoder.output_dim)
        view = ContrastivePretrainer(encoder, features="id", corruption=0.5)._corrupt(clean)
        x, a, b = view.split(list(encoder.widths.values()), 1)
        assert (x == clean[:, :1]).all() and (a == a[:, :1]).all() and (b == b[:, :1]).all()
        assert 0.4 < (a != clean[:, :1]).float().mean() < 0.6

    @pytest.mark.parametrize("reconstruction", [0, 0.1])
    def test_it_reaches_every_weight_for_every_kind_of_feature(self, reconstruction):
        task = ContrastivePretrainer(full_encoder(), reconstruction=reconstruction)
        task(random_batch(EVERY_KIND, 30)).backward()
        assert all(parameter.grad.any() for parameter in task.parameters())


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: VariableSelection(8)(torch.ones(1, 2, 8)), "without dim and num_features"),
        (lambda: VariableSelection(8, 3)(torch.ones(1, 2, 8)), r"\[B, 3, 8\], got \[1, 2, 8\]"),
        (lambda: TransformerBlock(8)(torch.ones(2, 8)), r"\[B, F, 8\], got \[2, 8\]"),
        (lambda: MultiResolutionAttention(8, 2, numeric=[0, 1]), "besides the numeric"),
        (lambda: MixtureOfExperts(top_k=5), "top_k=5 exceeds experts=4"),
        (lambda: MixtureOfExperts(top_k=1, routing={0: 0}), "either top_k"),
        (lambda: MixtureOfExperts(8, 1, routing={0: 4}), "expert from 0 to 3"),
        (lambda: MixtureOfExperts(8, 2, routing={0: 1}), r"no expert to \['1'\]"),
        (lambda: ContrastivePretrainer(nn.Identity()), "takes an Encoder"),
        (lambda: ContrastivePretrainer(Encoder(EVERY_KIND), reconstruction=-1), "at least 0"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(pdp.PdpError, match=message):
        misuse()
