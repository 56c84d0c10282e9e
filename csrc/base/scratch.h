// Room for results whose size is known only once they are made.
#pragma once

#include <algorithm>
#include <memory>

namespace pdp {

// A vector that does not initialise its elements, and may be written a little past its size.
template <class T>
class Scratch {
 public:
  T* data() const { return data_.get(); }
  // The end, with room for `more` elements after it. Earlier pointers become invalid.
  T* room(size_t more) {
    if (size + more >= capacity_) [[unlikely]] {
      const size_t capacity = std::max(2 * capacity_, size + more + 1);
      std::unique_ptr<T[]> grown(new T[capacity]);
      std::copy_n(data(), size, grown.get());
      data_ = std::move(grown), capacity_ = capacity;
    }
    return data() + size;
  }
  // Adds `more` elements, and returns the first of them.
  T* grow(size_t more) {
    T* const added = room(more);
    return size += more, added;
  }

  // Empties it, and returns `count` new elements.
  T* refill(size_t count) { return size = 0, grow(count); }
  void push(T value) { *grow(1) = value; }
  size_t bytes_held() const { return capacity_ * sizeof(T); }

  size_t size = 0;

 private:
  std::unique_ptr<T[]> data_;
  size_t capacity_ = 0;
};

}  // namespace pdp
