"""NVTabular on the CPU. It is made for GPUs, where it is far faster."""

import nvtabular as nvt

from benchmarks.others.measuring import Library, main


class NvTabular(Library):
    caveat = "on the CPU, although it is made for GPUs"

    def fit(self, data):
        dense = self.numbers >> nvt.ops.FillMissing(0) >> nvt.ops.LogOp() >> nvt.ops.Normalize()
        ids = self.categories >> nvt.ops.Categorify(out_path=str(self.scratch))
        self.workflow = nvt.Workflow(dense + ids).fit(nvt.Dataset(data, cpu=True))

    def __call__(self, data):
        return self.matrices(self.workflow.transform(data))


if __name__ == "__main__":
    main(NvTabular)
