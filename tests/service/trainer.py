"""A trainer that uses the service: a rank under torchrun, or one that dies in mid-epoch."""

import json
import os
import signal
import sys
from itertools import islice
from pathlib import Path

import torch.distributed as dist

import pdp
from tests.loading.helpers import numbers, table, unfitted

address, files, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
pre = unfitted().fit(table(1000))
options = {"shuffle": True, "offload_preprocessing": True}

if "RANK" in os.environ:
    dist.init_process_group("gloo")
    service = pdp.DataService(address, job_name="shared", timeout=120)
    sharded = numbers(pdp.Loader(files, pre, 64, service=service, **options))
    dist.barrier()
    whole = numbers(pdp.Loader(files, pre, 64, service=service, shard=False, **options))
    report = {"sharded": sharded, "whole": whole, "status": service.status()}
    dist.barrier()
    (folder / f"rank-{dist.get_rank()}.json").write_text(json.dumps(report))
    dist.destroy_process_group()
else:
    service = pdp.DataService(address, job_name="doomed", workers=1, timeout=30)
    loader = pdp.Loader(files, pre, 64, service=service, **options)
    seen = numbers(islice(batches := iter(loader), 5))
    report = {"seen": seen, "state": loader.state_dict(), "status": service.status()}
    (folder / "doomed.json").write_text(json.dumps(report))
    os.kill(os.getpid(), signal.SIGKILL)
