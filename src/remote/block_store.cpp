#include "remote/block_store.hpp"

#include "base/cache_files.hpp"
#include "base/files.hpp"

namespace strop::remote {
namespace {

std::filesystem::path path_of(const Hash& hash) {
  return cache_folder() / "blocks" / format("{}.block", hash);
}

}  // namespace

std::optional<Bytes> find_block(const Hash& hash) {
  try {
    Bytes contents = read_cache_entry(path_of(hash));
    if (hash_of(contents.span()) != hash) return std::nullopt;
    mark_as_used(path_of(hash));
    return contents;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void keep_block(const Hash& hash, const Bytes& contents) {
  try {
    create_cache_folder(path_of(hash).parent_path());
    write_file(path_of(hash), {contents.span()}, Durability::unsynced);
  } catch (const Error& error) {
    refuse(error.fault(), "the board cannot keep the weights: {}. Make room on its disk", error.what());
  }
}

void trim_blocks() {
  trim_cache(cache_folder() / "blocks", ".block", uintmax_t{2} << 30U);
  trim_cache(cache_folder() / "agents", ".elf", uintmax_t{16} << 20U);
}

}  // namespace strop::remote
