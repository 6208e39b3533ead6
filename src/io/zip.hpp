#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/bytes.hpp"

// As much of the zip format as `.npz` files use.
namespace strop::io {

struct ZipMember {
  std::string name;
  Bytes contents;
};

bool is_zip(const Bytes& contents);
/// Reads stored and deflated members, zip64 included, and checks their checksums.
std::vector<ZipMember> parse_zip(const Bytes& contents, const std::string& file);
/// Stores the members without compression, replacing the file only once it is complete.
void write_zip(const std::filesystem::path& path, const std::vector<ZipMember>& members);

}  // namespace strop::io
