"""One of two DDP ranks: saves the gradients that it gets from its half of a batch."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

from tests.nn.helpers import EVERY_KIND, full_encoder, random_batch


def make_job(sparse):
    torch.manual_seed(0)
    return full_encoder(id_dropout=0, sparse=sparse), random_batch(EVERY_KIND, 8)


def main(folder, rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    for sparse in (False, True):
        encoder, batch = make_job(sparse)
        model = torch.nn.parallel.DistributedDataParallel(encoder)
        for _ in range(2):  # DDP reports a weight without a gradient on the second step.
            model.zero_grad()
            model(batch.slice_rows(4 * rank, 4 * rank + 4)).square().mean().backward()
        gradients = [parameter.grad.to_dense() for parameter in model.parameters()]
        torch.save(gradients, folder / f"{sparse}{rank}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
