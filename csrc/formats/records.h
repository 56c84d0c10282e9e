// Rows that name their own columns, as in JSON Lines and TFRecord, gathered column by column.
#pragma once

#include <deque>
#include <unordered_map>

#include "formats/reading.h"

namespace pdp::reading {

// What a column's items have been. pdp/ops/reading.py has the same bits.
enum Kind : uint8_t {
  kText = 1,
  kInteger = 2,
  kReal = 4,
  kBoolean = 8,
  kLongInteger = 16,  // May not be exact as a double.
  kList = 32,
};

class Records {
 public:
  struct Column {
    Texts items;
    std::vector<uint8_t> valid;    // For each item.
    std::vector<int32_t> lengths;  // The items of each row, or -1 where it has no value.
    uint8_t kinds = 0;
    size_t row_start = 0;  // JSON: the first item of the last row that had a value.

    // Closes the item whose bytes have been appended. Kind 0 is a null.
    void finish(uint8_t kind) { items.finish(), valid.push_back(kind != 0), kinds |= kind; }
  };

  struct Key {
    std::string name;
    Column* column = nullptr;  // If it is wanted.
    bool listed = false;       // Whether a good row has had it.
    bool many = false;         // Whether it has held more than one value, or in JSON an object.
    size_t attempt = 0;        // The last that met it.
    Key* follower = nullptr;   // The key after it last time, and so most likely the next.
    std::vector<Column*> nested = {};  // The wanted columns named `name.something`.
  };

  explicit Records(const std::vector<std::string_view>& wanted) : columns(wanted.size()) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      Key& key = add(wanted[i]);
      require(!key.column, "the names of columns must differ");
      key.column = &columns[i];
      const std::string_view path = wanted[i].substr(0, kLongestPath);
      for (size_t dot = 0; (dot = path.find('.', dot)) != path.npos; ++dot) {
        add(path.substr(0, dot)).nested.push_back(&columns[i]);
      }
    }
  }

  Records(const Records&) = delete;

  // Starts on the row at this offset. Nothing is kept of it unless `commit` follows.
  void attempt(size_t position) { ++attempts_, position_ = position, previous_ = &start_; }

  // The key of this name, or null if the row has had it already.
  Key* meet(std::string_view name) {
    Key* key = previous_->follower;
    if (!key || key->name != name) key = previous_->follower = &add(name);
    if (key->attempt == attempts_) return nullptr;
    key->attempt = attempts_;
    return previous_ = key;
  }

  // The key `parent.name`. It is null if the path is too long, or is not wanted and one too many:
  // an object whose keys are ids must not keep the other columns from being read.
  Key* member(const Key& parent, std::string_view name) {
    if (parent.name.size() + name.size() >= kLongestPath) return nullptr;
    path_.assign(parent.name).append(1, '.').append(name);
    if (const auto found = index_.find(path_); found != index_.end()) return found->second;
    return columns.empty() && keys_.size() < kMostMembers ? &add(path_) : nullptr;
  }

  void list(Key& key) {
    if (!key.listed) key.listed = true, listed.push_back(&key);
  }

  // Many keys with few values each would otherwise take far more memory than their text.
  void count_cells(size_t cells) {
    if ((cells_ += cells) > kMostCells) {
      fail_at(position_,
              "the rows have too many different keys to read them all. Name the "
              "features that you need");
    }
  }

  // Ends a good row. The columns that got no length for it have no value there.
  void commit() {
    ++rows, count_cells(columns.size());
    for (Column& column : columns) {
      if (column.lengths.size() < rows) column.lengths.push_back(-1);
    }
  }

  std::vector<Column> columns;
  std::vector<const Key*> listed;  // In the order of their first appearance.
  size_t rows = 0;
  size_t skipped = 0;

 private:
  static constexpr size_t kMostCells = size_t(1) << 27;
  static constexpr size_t kLongestPath = 1024, kMostMembers = 10'000;

  Key& add(std::string_view name) {
    if (const auto found = index_.find(name); found != index_.end()) return *found->second;
    if (keys_.size() >= kMostColumns + columns.size()) {
      fail_at(position_,
              "there are more than 100,000 different keys, the limit. Keep values "
              "such as ids out of the keys",
              true);
    }
    Key& key = keys_.emplace_back();
    key.name = name;
    return *(index_[key.name] = &key);
  }

  std::deque<Key> keys_;
  std::unordered_map<std::string_view, Key*> index_;
  std::string path_;
  Key start_;
  Key* previous_ = &start_;
  size_t cells_ = 0;
  size_t attempts_ = 0;
  size_t position_ = 0;
};

// One JSON object a line. Items are text: numbers as written, nested values as their JSON.
// The members of an object are also columns, named `object.member`. Those of the objects in an
// array are lists, with an item for each object.
void read_json_lines(std::string_view text, bool skip_bad, Records& records);

// Turns objects that span lines, or are the items of an array, into one object a line. Every byte
// keeps its offset. `text` starts outside any object, and after the array's opening bracket.
void json_as_lines(std::string_view text, char* out);

// The length of the longest start of `bytes` that is whole TFRecord records.
size_t tfrecord_whole_records(std::string_view bytes);

// tf.Example or tf.SequenceExample records. Items are int64, float32 or bytes, as they lie in
// memory.
void read_tfrecords(std::string_view bytes, bool skip_bad, Records& records);

// The checksum that TFRecord stores.
uint32_t masked_crc32c(std::string_view bytes);

}  // namespace pdp::reading
