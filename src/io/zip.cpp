#define ZLIB_CONST
#include "io/zip.hpp"

#include <zlib.h>

#include <algorithm>
#include <deque>

#include "base/files.hpp"
#include "io/little_endian.hpp"

namespace strop::io {
namespace {

constexpr std::string_view local_mark = "PK\3\4";
constexpr std::string_view directory_mark = "PK\1\2";
constexpr std::string_view end_mark = "PK\5\6";
constexpr std::string_view zip64_locator_mark = "PK\6\7";
constexpr uint64_t local_header_bytes = 30;
constexpr uint64_t directory_entry_bytes = 46;
constexpr uint64_t zip64_locator_bytes = 20;
constexpr uint64_t see_zip64 = 0xffffffff;
constexpr uint16_t stored = 0;
constexpr uint16_t deflated = 8;
constexpr uint64_t greatest_deflate_ratio = 1032;

uint32_t checksum_of(const Bytes& bytes) {
  return static_cast<uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

struct Entry {
  std::string name;
  uint16_t method = stored;
  uint32_t checksum = 0;
  uint64_t packed_bytes = 0;
  uint64_t bytes = 0;
  uint64_t offset = 0;
};

class Reader {
 public:
  Reader(Bytes contents, std::string file) : contents_(std::move(contents)), file_(std::move(file)) {}

  [[nodiscard]] std::vector<ZipMember> members() const {
    const size_t end = contents_.text().rfind(end_mark);
    if (end == std::string_view::npos) damaged("its directory is missing");
    uint64_t count = number<uint16_t>(end + 10);
    uint64_t at = number<uint32_t>(end + 16);
    if (end >= zip64_locator_bytes && part(end - zip64_locator_bytes, 4) == zip64_locator_mark) {
      const auto record = number<uint64_t>(end - zip64_locator_bytes + 8);
      count = number<uint64_t>(record + 32);
      at = number<uint64_t>(record + 48);
    }
    std::vector<ZipMember> members;
    for (uint64_t unclaimed = contents_.size(); members.size() < count;) {
      const Entry entry = next_entry(at);
      // Entries that share their bytes would let a small archive unpack to terabytes.
      if (entry.packed_bytes > unclaimed) damaged("its members hold more bytes than it has");
      unclaimed -= entry.packed_bytes;
      members.push_back({entry.name, unpack(entry)});
      if (checksum_of(members.back().contents) != entry.checksum) {
        damaged(format("the checksum of '{}' is wrong", entry.name));
      }
    }
    return members;
  }

 private:
  [[noreturn]] void damaged(std::string_view how) const {
    refuse(Fault::input, "{} is truncated or damaged: {}. Write or copy it again", file_, how);
  }
  [[nodiscard]] std::string_view part(uint64_t offset, uint64_t length) const {
    return part_of(contents_.text(), offset, length, file_);
  }
  template <class T>
  [[nodiscard]] T number(uint64_t offset) const {
    return read_number<T>(contents_.text(), offset, file_);
  }

  Entry next_entry(uint64_t& at) const {
    if (part(at, 4) != directory_mark) damaged("its directory is not valid");
    Entry entry{.name = std::string(part(at + directory_entry_bytes, number<uint16_t>(at + 28))),
                .method = number<uint16_t>(at + 10),
                .checksum = number<uint32_t>(at + 16),
                .packed_bytes = number<uint32_t>(at + 20),
                .bytes = number<uint32_t>(at + 24),
                .offset = number<uint32_t>(at + 42)};
    uint64_t extra = at + directory_entry_bytes + entry.name.size();
    const uint64_t extras_end = extra + number<uint16_t>(at + 30);
    at = extras_end + number<uint16_t>(at + 32);
    for (; extra + 4 <= extras_end; extra += 4U + number<uint16_t>(extra + 2)) {
      if (number<uint16_t>(extra) != 1) continue;
      // The zip64 record holds just the fields that did not fit, in this order.
      uint64_t wide = extra + 4;
      for (uint64_t* field : {&entry.bytes, &entry.packed_bytes, &entry.offset}) {
        if (*field != see_zip64) continue;
        *field = number<uint64_t>(wide);
        wide += sizeof(uint64_t);
      }
    }
    return entry;
  }

  [[nodiscard]] Bytes unpack(const Entry& entry) const {
    if (part(entry.offset, 4) != local_mark)
      damaged(format("'{}' is not where its directory says", entry.name));
    const uint64_t start = entry.offset + local_header_bytes + number<uint16_t>(entry.offset + 26) +
                           number<uint16_t>(entry.offset + 28);
    const std::string_view packed = part(start, entry.packed_bytes);
    if (entry.method == stored) return contents_.slice(start, packed.size());
    if (entry.method != deflated) {
      refuse(Fault::input,
             "{}: '{}' is compressed by zip method {}. Expected none or deflate, as NumPy writes", file_,
             entry.name, entry.method);
    }
    if (entry.bytes / greatest_deflate_ratio > packed.size())
      damaged(format("'{}' has a wrong size", entry.name));
    Bytes unpacked = Bytes::allocate(entry.bytes);
    if (!inflate_into(packed, unpacked)) damaged(format("'{}' cannot be decompressed", entry.name));
    return unpacked;
  }

  static bool inflate_into(std::string_view packed, const Bytes& unpacked) {
    z_stream stream{};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream.next_out = reinterpret_cast<Bytef*>(unpacked.writable());
    int status = Z_OK;
    // zlib counts in 32 bits.
    while (status == Z_OK) {
      stream.avail_in = static_cast<uInt>(std::min<uint64_t>(packed.size() - stream.total_in, UINT32_MAX));
      stream.avail_out =
          static_cast<uInt>(std::min<uint64_t>(unpacked.size() - stream.total_out, UINT32_MAX));
      status = inflate(&stream, Z_NO_FLUSH);
    }
    const bool complete = status == Z_STREAM_END && stream.total_out == unpacked.size();
    inflateEnd(&stream);
    return complete;
  }

  Bytes contents_;
  std::string file_;
};

// The fields that a member's local header and its directory entry have in common.
std::string common_fields(const ZipMember& member) {
  constexpr uint16_t version = 20;
  constexpr uint16_t utf8_names = 0x800;
  constexpr uint16_t first_of_january_1980 = 0x21;
  std::string fields;
  for (const uint16_t field : {version, utf8_names, stored, uint16_t{0}, first_of_january_1980}) {
    append_number<uint16_t>(fields, field);
  }
  append_number<uint32_t>(fields, checksum_of(member.contents));
  append_number<uint32_t>(fields, member.contents.size());
  append_number<uint32_t>(fields, member.contents.size());
  append_number<uint16_t>(fields, member.name.size());
  append_number<uint16_t>(fields, 0);
  return fields;
}

}  // namespace

bool is_zip(const Bytes& contents) {
  return contents.text().starts_with(local_mark) || contents.text().starts_with(end_mark);
}

std::vector<ZipMember> parse_zip(const Bytes& contents, const std::string& file) {
  return Reader(contents, file).members();
}

void write_zip(const std::filesystem::path& path, const std::vector<ZipMember>& members) {
  std::deque<std::string> headers;
  std::vector<std::span<const std::byte>> pieces;
  std::string directory;
  uint64_t offset = 0;
  for (const ZipMember& member : members) {
    const std::string fields = common_fields(member);
    directory += directory_mark;
    directory += fields.substr(0, 2) + fields;
    directory.append(10, '\0');  // no comment, one disk, no attributes
    append_number<uint32_t>(directory, offset);
    directory += member.name;
    headers.push_back(std::string(local_mark) + fields + member.name);
    pieces.push_back(std::as_bytes(std::span(headers.back())));
    pieces.push_back(member.contents.span());
    offset += headers.back().size() + member.contents.size();
    if (offset >= see_zip64 || headers.size() >= UINT16_MAX || member.name.size() > UINT16_MAX) {
      refuse(Fault::unsupported,
             "{} would be too large: Strop writes archives of up to 4 GB and 65,534 arrays", path.string());
    }
  }
  std::string end(end_mark);
  append_number<uint32_t>(end, 0);
  append_number<uint16_t>(end, members.size());
  append_number<uint16_t>(end, members.size());
  append_number<uint32_t>(end, directory.size());
  append_number<uint32_t>(end, offset);
  append_number<uint16_t>(end, 0);
  directory += end;
  pieces.push_back(std::as_bytes(std::span(directory)));
  write_file(path, pieces);
}

}  // namespace strop::io
