// A small seeded fuzzer. A harness includes this, and defines seeds() and check().
//
//     HARNESS SECONDS [SEED]    mutates the seeds and checks each result
//     HARNESS FILE              checks one saved input
#pragma once

#include <sanitizer/common_interface_defs.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

std::vector<std::string> seeds();
void check(std::string_view input);

namespace fuzz {

inline std::string current, crash_path;

inline void save_input() {
  std::ofstream(crash_path, std::ios::binary) << current;
  std::fprintf(stderr, "The input is saved as %s\n", crash_path.c_str());
}

inline void expect(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "Not true: %s\n", what);
  save_input();
  std::_Exit(1);
}

// A copy with no slack after it, so that the sanitizer sees a read of one byte too many.
struct Exact {
  explicit Exact(std::string_view from)
      : bytes(new char[from.size()]), text(bytes.get(), from.size()) {
    std::copy(from.begin(), from.end(), bytes.get());
  }

  std::unique_ptr<char[]> bytes;
  std::string_view text;
};

inline void mutate(std::string& text, const std::vector<std::string>& pool,
                   std::mt19937_64& random) {
  const auto below = [&](size_t bound) { return size_t(random() % bound); };
  const size_t at = below(text.size() + 1);
  const std::string& other = pool[below(pool.size())];
  const std::string piece = other.substr(below(other.size() + 1), 1 + below(below(4) ? 3 : 40));
  const char extremes[] =
      "\x00\x01\x7f\x80\xbf\xc2\xe0\xed\xf0\xf4\xff"
      "09\"\\\r\n ";
  switch (below(9)) {
    case 0:
      text.erase(at, 1 + below(4));
      break;
    case 1:
      text.resize(at);
      break;
    case 2:
      text.replace(at, 1, 1, char(random()));
      break;
    case 3:
      text.replace(at, below(2), 1, extremes[below(sizeof extremes - 1)]);
      break;
    case 4:
      text.replace(at, 1, 1, char(text[at] + below(5) - 2));
      break;
    case 5:
      text.replace(at, piece.size(), piece);
      break;
    case 6:
      for (size_t copies = below(below(8) ? 8 : 300); copies--;) text.insert(at, piece);
      break;
    default:
      text.insert(at, piece);
  }
  text.resize(std::min<size_t>(text.size(), 4096));
}

}  // namespace fuzz

int main(int count, char** arguments) {
  fuzz::crash_path = std::string(arguments[0]) + ".crash";
  if (std::ifstream saved(count > 1 ? arguments[1] : "", std::ios::binary); saved) {
    fuzz::current.assign(std::istreambuf_iterator<char>(saved), {});
    check(fuzz::Exact(fuzz::current).text);
    return 0;
  }
  __sanitizer_set_death_callback(fuzz::save_input);
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::seconds(count > 1 ? std::atoi(arguments[1]) : 10);
  std::mt19937_64 random(count > 2 ? std::atoi(arguments[2]) : 0);
  const std::vector<std::string> pool = seeds();
  size_t runs = 0;
  for (; Clock::now() < end; ++runs) {
    // Half the time the last input is mutated further, to get far from the seeds.
    if (runs == 0 || random() % 2) fuzz::current = pool[random() % pool.size()];
    for (int steps = random() % 4; steps--;) fuzz::mutate(fuzz::current, pool, random);
    check(fuzz::Exact(fuzz::current).text);
  }
  std::printf("%s: %zu inputs, no fault\n", arguments[0], runs);
}
