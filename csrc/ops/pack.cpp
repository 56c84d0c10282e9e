// Packs an Arrow stream into tensors. These are C functions and not operators, because their input
// is not a tensor; pdp/ops/pack.py is their only caller.
#include "kernels/pack.h"

#include <algorithm>
#include <memory>
#include <span>

#include "kernels/arrow_table.h"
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
  // A column that the table lacks is all missing: the caller has checked that it may be.
  Job(ArrowArrayStream& stream, std::span<const Request> requests)
      : table(stream), requests(requests) {
    pieces.reserve(requests.size() * (table.rows() / kPieceRows + table.runs().size()));
    for (size_t index = 0; index < requests.size(); ++index) {
      const Request& request = requests[index];
      const int64_t step = request.form >= Form::kTextList ? kPieceLists : kPieceRows;
      for (const ArrowTable::Run& run : table.runs()) {
        const ArrowColumn* const column = table.column(run, request.name, index);
        for (int64_t at = 0; at < run.rows; at += step) {
          pieces.emplace_back(column, run.begin + at, std::min(step, run.rows - at), request.form,
                              request.separator, index, run.first_row + at);
        }
      }
    }
  }

  void for_each_piece(const std::function<void(int64_t)>& task) {
    parallel_tasks(int64_t(pieces.size()), table.rows() * int64_t(requests.size()), task);
  }

  ArrowTable table;
  const std::span<const Request> requests;
  std::vector<Piece> pieces;
};

}  // namespace

// Reads the stream and adds each block's size to `sizes`. Returns an error message or null.
PDP_EXPORT const char* pdp_pack_measure(ArrowArrayStream* stream, const Request* requests,
                                        int64_t count, Size* sizes, int64_t* rows, Job** made) {
  return message_of([&] {
    auto job = std::make_unique<Job>(*stream, std::span(requests, count));
    job->for_each_piece([&](int64_t i) { job->pieces[i].measure(); });
    for (const Piece& piece : job->pieces) {
      Size& size = sizes[requests[piece.index()].block];
      size.bytes += piece.bytes(), size.items += piece.items();
    }
    *rows = job->table.rows();
    *made = job.release();
  });
}

// Fills the buffers of each block, which must have the measured sizes.
PDP_EXPORT const char* pdp_pack_fill(Job* job, Destination* blocks) {
  return message_of([&] {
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
