// Packs an Arrow stream into tensors. These are C functions and not operators, because their input
// is not a tensor; pdp/ops/pack.py is their only caller.
#include "kernels/pack.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>

#include "kernels/errors.h"
#include "ops/parallel.h"

namespace pdp {
namespace {

constexpr int64_t kPieceRows = 8192, kPieceLists = 512;

struct Request {
  const char* name;
  const char* separator;
  Form form;
  int64_t block;  // Columns of one block follow each other, and share their tensors.
};

struct Size {
  int64_t bytes, items;
};

struct Job {
  Owned<ArrowSchema> schema;
  std::deque<Owned<ArrowArray>> batches;
  std::deque<ArrowColumn> columns;
  std::vector<Piece> pieces;
  std::span<const Request> requests;
  int64_t rows = 0;

  void read(ArrowArrayStream& stream) {
    const auto check = [&](int code) {
      const char* message = code ? stream.get_last_error(&stream) : nullptr;
      if (code) throw std::runtime_error(message ? message : "the Arrow stream failed");
    };
    check(stream.get_schema(&stream, &schema));
    require(std::string_view(schema.format) == "+s", "the Arrow stream does not hold a table");
    while (check(stream.get_next(&stream, &batches.emplace_back())), batches.back().release) {
      rows += batches.back().length;
    }
    batches.pop_back();
  }

  // A column that the table lacks is all missing: the caller has checked that it may be.
  void cut() {
    std::unordered_map<std::string_view, int64_t> positions(2 * schema.n_children);
    for (int64_t i = 0; i < schema.n_children; ++i) positions.emplace(schema.children[i]->name, i);
    pieces.reserve(requests.size() * (rows / kPieceRows + batches.size()));
    for (size_t index = 0; index < requests.size(); ++index) {
      const Request& request = requests[index];
      const auto found = positions.find(request.name);
      int64_t first_row = 0;
      for (const ArrowArray& batch : batches) {
        const ArrowColumn* column = nullptr;
        try {
          if (found != positions.end()) {
            column = &columns.emplace_back(*schema.children[found->second],
                                           *batch.children[found->second]);
            if (column->size() < batch.offset + batch.length) ArrowColumn::damaged();
          }
        } catch (const BadCell& bad) {
          throw CellError(int64_t(index), first_row, bad.problem);
        }
        const int64_t step = request.form >= Form::kTextList ? kPieceLists : kPieceRows;
        for (int64_t begin = 0; begin < batch.length; begin += step) {
          pieces.emplace_back(column, batch.offset + begin, std::min(step, batch.length - begin),
                              request.form, request.separator, index, first_row + begin);
        }
        first_row += batch.length;
      }
    }
  }

  void for_each_piece(const std::function<void(int64_t)>& task) {
    parallel_tasks(int64_t(pieces.size()), rows * int64_t(requests.size()), task);
  }
};

thread_local std::string last_error;

template <class Work>
const char* error_of(Work&& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    last_error = error.what();
    return last_error.c_str();
  }
}

}  // namespace

// Reads the stream and adds each block's size to `sizes`. Returns an error message or null.
PDP_EXPORT const char* pdp_pack_measure(ArrowArrayStream* stream, const Request* requests,
                                        int64_t count, Size* sizes, int64_t* rows, Job** made) {
  return error_of([&] {
    auto job = std::make_unique<Job>();
    job->requests = {requests, size_t(count)};
    job->read(*stream);
    job->cut();
    job->for_each_piece([&](int64_t i) { job->pieces[i].measure(); });
    for (const Piece& piece : job->pieces) {
      Size& size = sizes[requests[piece.index()].block];
      size.bytes += piece.bytes(), size.items += piece.items();
    }
    *rows = job->rows;
    *made = job.release();
  });
}

// Fills the buffers of each block, which must have the measured sizes.
PDP_EXPORT const char* pdp_pack_fill(Job* job, Destination* blocks) {
  return error_of([&] {
    std::vector<Destination> places;
    places.reserve(job->pieces.size());
    for (const Piece& piece : job->pieces) {
      Destination& next = blocks[job->requests[piece.index()].block];
      places.push_back(next);
      if (next.counts) next.counts += piece.rows();
      if (next.bytes) next.bytes += piece.bytes();
      if (next.lengths) next.lengths += piece.items();
      if (next.reals) next.reals += piece.items();
      if (next.integers) next.integers += piece.items();
    }
    job->for_each_piece([&](int64_t i) { job->pieces[i].fill(places[i]); });
  });
}

PDP_EXPORT void pdp_pack_free(Job* job) { delete job; }

}  // namespace pdp
