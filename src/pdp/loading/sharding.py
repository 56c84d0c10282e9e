"""Works out a loader's rank, the number of ranks and the batch size of each."""

import copy
from typing import NamedTuple

import torch.distributed as dist

from pdp.errors import OptionError
from pdp.loading.options import whole, whole_or_none


class Ranks(NamedTuple):
    rank: int
    world_size: int


class Sharding:
    """Asks ``torch.distributed`` at each use, since a loader may be made before the group is."""

    def __init__(
        self,
        batch_size: int | None,
        global_batch_size: int | None,
        rank: int | None,
        world_size: int | None,
        shard: bool,
    ) -> None:
        if (batch_size is None) == (global_batch_size is None):
            raise OptionError("Loader: give either batch_size or global_batch_size.")
        if (rank is None) != (world_size is None):
            raise OptionError("Loader: give both rank and world_size, or neither.")
        self._per_rank = whole_or_none("Loader", "batch_size", batch_size, 1)
        self._per_step = whole_or_none("Loader", "global_batch_size", global_batch_size, 1)
        self._shard, self._given, self._inherited = shard, None, Ranks(0, 1)
        if world_size is not None:
            world_size = whole("Loader", "world_size", world_size, 1)
            self._given = Ranks(whole("Loader", "rank", rank, 0, world_size - 1), world_size)
        self.batch_size()

    def settled(self) -> "Sharding":
        """A copy that remembers the present rank, for a process outside the group."""
        twin = copy.copy(self)
        twin._inherited = self._trainers()
        return twin

    def _trainers(self) -> Ranks:
        if self._given is None and dist.is_available() and dist.is_initialized():
            return Ranks(dist.get_rank(), dist.get_world_size())
        return self._given or self._inherited

    def ranks(self) -> Ranks:
        """This trainer's number among those that share the rows, and how many they are."""
        return self._trainers() if self._shard else Ranks(0, 1)

    def batch_size(self) -> int:
        """The rows per batch on each rank."""
        if self._per_step is None:
            assert self._per_rank is not None
            return self._per_rank
        trainers = self._trainers().world_size
        if self._per_step % trainers:
            raise OptionError(
                f"Loader: global_batch_size={self._per_step} cannot be shared evenly by {trainers} "
                f"ranks. Use a multiple of {trainers}."
            )
        return self._per_step // trainers
