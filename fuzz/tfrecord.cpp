// Inputs are protocol buffers, framed here with right checksums so that they reach the parser.
#include "records.h"

using namespace std::string_literals;

std::string field(int number, const std::string& bytes) {
  return std::string{char(number << 3 | 2), char(bytes.size())} + bytes;
}

std::string entry(const std::string& name, const std::string& value) {
  return field(1, field(1, name) + field(2, value));
}

std::vector<std::string> seeds() {
  const std::string integers = field(3, field(1, "\x01\xff\x7f") + "\x08\x05");
  const std::string floats = field(2, field(1, "\0\0\x80\x3f\0\0\0\x40"s) + "\x0d\0\0\0\0"s);
  const std::string texts = field(1, field(1, "one") + field(1, ""));
  return {field(1, entry("a", integers) + entry("b", floats)),
          field(1, entry("b", texts) + entry("c", "")) +
              field(2, entry("a", field(1, integers) + field(1, integers)))};
}

std::string checked(const std::string& bytes) {
  const uint32_t sum = pdp::reading::masked_crc32c(bytes);
  return bytes + std::string(reinterpret_cast<const char*>(&sum), sizeof sum);
}

std::string framed(std::string_view example, uint64_t length) {
  return checked({reinterpret_cast<const char*>(&length), sizeof length}) +
         checked(std::string(example));
}

void check(std::string_view input) {
  using namespace pdp::reading;
  const std::string record = framed(input, input.size());
  const size_t choice = std::hash<std::string_view>()(input);
  const std::string file = record + record.substr(0, choice % (record.size() + 1));
  const fuzz::Exact exact(file);
  const size_t cut = tfrecord_whole_records(exact.text);
  fuzz::expect(cut == file.size() / record.size() * record.size(), "the cut follows whole records");
  check_records(exact.text, read_tfrecords);
  check_records(fuzz::Exact(framed(input, choice >> choice % 64)).text, read_tfrecords);
  check_records(input, read_tfrecords);
}
