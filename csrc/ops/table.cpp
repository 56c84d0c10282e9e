// Runs a program on an Arrow table. These are C functions and not operators, because their input
// is not a tensor; pdp/ops/program.py is their only caller.
#include <memory>
#include <utility>

#include "kernels/arrow_input.h"
#include "kernels/arrow_table.h"
#include "kernels/id_group.h"
#include "kernels/waiting_ids.h"
#include "ops/parallel.h"

namespace pdp {
namespace {

// Each thread gets about this many blocks of each part, so that none is left with much at the end.
constexpr int64_t kBlocksPerThread = 4;
constexpr int64_t kLeastListRows = 16, kMostListRows = 1 << 16, kMostRows = 1 << 14;
constexpr int64_t kDictionaryPiece = 16 * kTile;

// About how many ids the lists or texts of these rows give.
int64_t expected_items(const ArrowColumn* column, int64_t begin, int64_t rows) try {
  const bool text = column && column->layout() == Layout::kText;
  if (!text && !(column && column->layout() == Layout::kList)) return 16 * rows;
  const auto [first, last] = column->extent(begin, begin + rows);
  return text ? (last - first) / 4 : last - first;
} catch (const BadCell&) {
  return 0;
}

class Job {
 public:
  Job(const Program& program, ArrowArrayStream& stream, int64_t rows)
      : program_(program), steps_(program.steps()), table_(stream) {
    require(table_.rows() == rows, "the table's rows do not match the batch's");
    sources_.resize(table_.runs().size() * steps_.size());
    StepColumns* source = sources_.data();
    for (const ArrowTable::Run& run : table_.runs()) {
      for (const Step& step : steps_) {
        for (int64_t i = 0; i < step.column_count; ++i) {
          source->columns[i] = table_.column(run, step.columns[i].name, step.columns[i].index);
        }
        ++source;
      }
    }
  }

  // Returns the number of items in all lists.
  int64_t run(float* dense, int64_t* ids, int32_t* counts) {
    look_up_dictionaries();
    cut();
    parallel_tasks(int64_t(blocks_.size()), work_, [&](int64_t i) {
      Block& block = blocks_[i];
      const Target target = steps_[block.first_step].target;
      if (target == Target::kDense) run_dense(block, checked(dense));
      if (target == Target::kIds) run_ids(block, checked(ids));
      if (target == Target::kJagged) run_lists(block, checked(counts));
    });
    for (Block& block : blocks_) block.first_item = items_, items_ += int64_t(block.items.size());
    return items_;
  }

  void take_items(int64_t* out) {
    parallel_tasks(int64_t(blocks_.size()), items_ / 8, [&](int64_t i) {
      const WaitingIds items = std::move(blocks_[i].items);
      if (items.size()) items.copy_to(checked(out) + blocks_[i].first_item);
    });
  }

 private:
  // Some rows of one record batch, for steps of one target.
  struct Block {
    size_t first_step, end_step, run;
    int64_t offset, rows;
    int64_t expected_items = 0, first_item = 0;
    WaitingIds items = {};
  };

  StepColumns& source(size_t run, size_t step) { return sources_[run * steps_.size() + step]; }

  void look_up_dictionaries() {
    struct Task {
      const Step& step;
      StepColumns& source;
      int64_t first;
      bool done = false;
    };
    std::vector<Task> tasks;
    int64_t values = 0;
    for (size_t i = 0; i < sources_.size(); ++i) {
      const Step& step = steps_[i % steps_.size()];
      const ArrowColumn* const column = sources_[i].columns[0];
      if (step.kernel != Kernel::kLookup || !column || column->layout() != Layout::kDictionary)
        continue;
      const int64_t size = column->child().size();
      if (2 * size > table_.runs()[i / steps_.size()].rows || size > INT32_MAX) continue;
      sources_[i].coded.resize(size), values += size;
      for (int64_t at = 0; at < size; at += kDictionaryPiece)
        tasks.push_back({step, sources_[i], at});
    }
    parallel_tasks(int64_t(tasks.size()), values, [&](int64_t i) {
      auto& [step, source, first, done] = tasks[i];
      const int64_t count = std::min<int64_t>(kDictionaryPiece, source.coded.size() - first);
      done = look_up_cells(step.table(), source.columns[0]->child(), first, count,
                           &source.coded[first]);
    });
    // A bad value is an error only in a row that holds it.
    for (const Task& task : tasks) {
      if (!task.done) task.source.coded.clear();
    }
  }

  // Lists come first, in the order of the result, and the lightest work last.
  void cut() {
    const int64_t share = divide_up(table_.rows(), kBlocksPerThread * thread_count());
    const auto count = [&](Target target) {
      return size_t(std::ranges::count(steps_, target, &Step::target));
    };
    const size_t first_id = count(Target::kDense), first_list = first_id + count(Target::kIds);
    for (size_t step = first_list; step < steps_.size(); ++step) {
      add_blocks(step, step + 1, std::clamp(share, kLeastListRows, kMostListRows));
    }
    for (Block& block : blocks_) {
      work_ += block.expected_items =
          expected_items(source(block.run, block.first_step).columns[0],
                         table_.runs()[block.run].begin + block.offset, block.rows);
    }
    const int64_t rows = std::clamp(share / kTile * kTile, kTile, kMostRows);
    add_blocks(first_id, first_list, rows), add_blocks(0, first_id, rows);
    work_ += table_.rows() * int64_t(steps_.size());
  }

  void add_blocks(size_t first_step, size_t end_step, int64_t most_rows) {
    for (size_t run = 0; run < table_.runs().size() && first_step < end_step; ++run) {
      for (int64_t offset = 0, rows = table_.runs()[run].rows; offset < rows; offset += most_rows) {
        blocks_.push_back({first_step, end_step, run, offset, std::min(most_rows, rows - offset)});
      }
    }
  }

  // The tile that starts `at` rows into a block.
  ArrowInput input(const Block& block, size_t step, int64_t at) {
    const ArrowTable::Run& run = table_.runs()[block.run];
    const int64_t offset = block.offset + at, rows = std::min(kTile, block.rows - at);
    return {steps_[step], source(block.run, step), run.begin + offset, run.first_row + offset,
            rows};
  }

  void run_dense(const Block& block, float* dense) {
    const int64_t width = program_.dense_width;
    for (int64_t at = 0; at < block.rows; at += kTile) {
      for (size_t step = block.first_step; step < block.end_step; ++step) {
        ArrowInput tile = input(block, step, at);
        write_dense(tile, dense + tile.first_row * width + tile.step.place, width);
      }
    }
  }

  // A group of columns takes all the block's rows before the next, while its tables are in cache.
  void run_ids(const Block& block, int64_t* ids) {
    const int64_t width = program_.id_width;
    const int64_t first_row = table_.runs()[block.run].first_row + block.offset;
    for (size_t first = block.first_step; first < block.end_step; first += kIdGroup) {
      const int64_t group = std::min<int64_t>(kIdGroup, block.end_step - first);
      for (int64_t at = 0; at < block.rows; at += kTile) {
        int64_t* const to = ids + (first_row + at) * width + steps_[first].place;
        write_id_group(to, width, std::min(kTile, block.rows - at), group,
                       [&](int64_t i, int64_t* out) {
                         ArrowInput tile = input(block, first + i, at);
                         write_ids(tile, out);
                       });
      }
    }
  }

  void run_lists(Block& block, int32_t* counts) {
    const int64_t limit = std::abs(steps_[block.first_step].limit);
    int64_t room = block.expected_items;
    if (limit && limit < room / block.rows) room = limit * block.rows;
    block.items.reserve(room);
    Scratch<int64_t> ids;
    ids.room(room / divide_up(block.rows, kTile));
    for (int64_t at = 0; at < block.rows; at += kTile) {
      ArrowInput tile = input(block, block.first_step, at);
      write_lists(tile, counts + tile.step.place * table_.rows() + tile.first_row, ids);
      block.items.add({ids.data(), std::exchange(ids.size, 0)});
    }
  }

  const Program& program_;
  const std::span<const Step> steps_;
  ArrowTable table_;
  std::vector<StepColumns> sources_;  // by record batch, and then by step
  std::vector<Block> blocks_;
  int64_t work_ = 0, items_ = 0;
};

}  // namespace

// Fills all but the items of the lists, which wait in the job. Returns an error message or null.
PDP_EXPORT const char* pdp_table_run(const Program* program, ArrowArrayStream* stream, int64_t rows,
                                     float* dense, int64_t* ids, int32_t* counts, int64_t* items,
                                     Job** made) {
  return message_of([&] {
    auto job = std::make_unique<Job>(*program, *stream, rows);
    *items = job->run(dense, ids, counts);
    if (program->lists) *made = job.release();
  });
}

PDP_EXPORT const char* pdp_table_take_items(Job* job, int64_t* out) {
  return message_of([&] { job->take_items(out); });
}

PDP_EXPORT void pdp_table_free(Job* job) { delete job; }

}  // namespace pdp
