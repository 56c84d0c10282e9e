"""One of two ranks, which runs DDP and FSDP, and saves what it gets for the tests to compare."""

import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import pdp
from tests.nn.cases import CASES, LATER_ROWS, ROWS, blank_model, fitted
from tests.nn.helpers import EVERY_KIND, full_encoder, random_batch


def make_job(sparse):
    torch.manual_seed(0)
    return full_encoder(id_dropout=0, sparse=sparse), random_batch(EVERY_KIND, 8)


def gradients(module, case):
    """This rank's shard of each gradient."""
    sum(part.float().sin().sum() for part in case.outputs(module) if part.requires_grad).backward()

    def shard(grad):
        if hasattr(grad, "to_local"):
            return grad.to_local()
        return grad.tensor_split([(len(grad) + 1) // 2])[dist.get_rank()]

    return [shard(weight.grad) for weight in module.parameters() if weight.grad is not None]


def save(module, folder):
    writer = checkpoint.FileSystemWriter(folder, sync_files=False)
    checkpoint.save(get_model_state_dict(module), storage_writer=writer)


def check_sharding(case, folder):
    """FSDP gives the plain module's outputs and gradients, also after a checkpoint."""
    plain, sharded = case.trained(), fully_shard(case.trained())
    assert_close(case.outputs(sharded), case.outputs(plain))
    if list(plain.parameters()):
        assert_close(gradients(sharded, case), gradients(plain, case))
    if plain.state_dict():
        save(sharded, folder)
        with torch.device("meta"):
            twin = case.make().eval()
        state = get_model_state_dict(fully_shard(twin).to_empty(device="cpu"))
        checkpoint.load(state, checkpoint_id=folder)
        set_model_state_dict(twin, state)
        assert_close(case.outputs(twin), case.outputs(plain))


def check_mixed_precision(folder):
    case, policy = CASES["grown Encoder"], MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    sharded = fully_shard(case.trained(), mp_policy=policy)
    assert_close(case.outputs(sharded), case.outputs(case.trained().bfloat16()))


def check_nested_units_and_a_broadcast(folder):
    case = CASES["PreprocessingModel"]
    plain, twin = case.trained(), case.make().eval()
    for unit in (*twin.encoder.blocks, *twin.encoder.dense.embeddings, twin.encoder, twin):
        fully_shard(unit)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(twin, {} if dist.get_rank() else plain.state_dict(), options=options)
    assert_close(gradients(twin, case), gradients(plain, case))


def check_a_checkpoint_under_ddp(folder):
    case = CASES["PreprocessingModel"]
    saved, twin = map(DistributedDataParallel, (case.trained(), case.make().eval()))
    save(saved, folder)
    state = get_model_state_dict(twin)
    checkpoint.load(state, checkpoint_id=folder)
    set_model_state_dict(twin, state)
    assert_close(case.outputs(twin), case.outputs(saved))


def check_what_sharded_weights_cannot_do(folder):
    model = fully_shard(blank_model(fitted()).eval())
    before, grown = model(ROWS), CASES["PreprocessingModel"].trained()
    for refused in (
        lambda: model.partial_fit(LATER_ROWS),
        lambda: model.encoder.load_state_dict(grown.encoder.state_dict()),
        lambda: model.save(folder),
    ):
        try:
            refused()
        except pdp.OptionError as error:
            assert "FSDP" in str(error)
        else:
            raise AssertionError("It was accepted.")
    assert_close(model(ROWS).values(), before.values())


CHECKS = {name: lambda folder, c=case: check_sharding(c, folder) for name, case in CASES.items()}
CHECKS |= {
    "mixed precision": check_mixed_precision,
    "nested units and a broadcast": check_nested_units_and_a_broadcast,
    "a checkpoint under DDP": check_a_checkpoint_under_ddp,
    "what sharded weights cannot do": check_what_sharded_weights_cannot_do,
}


def main(folder, rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    for sparse in (False, True):
        encoder, batch = make_job(sparse)
        model = DistributedDataParallel(encoder)
        for _ in range(2):  # DDP reports a weight without a gradient on the second step.
            model.zero_grad()
            model(batch.slice_rows(4 * rank, 4 * rank + 4)).square().mean().backward()
        found = [parameter.grad.to_dense() for parameter in model.parameters()]
        torch.save(found, folder / f"{sparse}{rank}")
    for name, check in CHECKS.items():
        try:
            check(folder / name)
            outcome = "passed"
        except (Exception, checkpoint.CheckpointException):
            outcome = traceback.format_exc()
        (folder / f"{name}.{rank}").write_text(outcome)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
