#include "base/file_kind.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace strop {
namespace {

using namespace std::string_view_literals;

constexpr size_t bytes_examined = 1024;

struct Signature {
  size_t offset;
  std::string_view mark;
  std::string_view description;
};

constexpr std::array signatures{
    Signature{0, strop_magic, "a compiled Strop model"},
    Signature{0, "version https://git-lfs", "a Git LFS pointer, not the model itself: run `git lfs pull`"},
    Signature{4, "ORTM", "in ONNX Runtime's own .ort format: use the ONNX file that it was made from"},
    Signature{0, "GGUF", "a GGUF file, which holds weights but no graph: export the model to ONNX"},
    Signature{0, "\x89HDF", "an HDF5 file, perhaps a Keras model: export the model to ONNX"},
    Signature{0, "\x93NUMPY", "a NumPy array (.npy)"},
    Signature{0, "\x89PNG", "a PNG image"},
    Signature{0, "\xff\xd8\xff", "a JPEG image"},
    Signature{0, "GIF8", "a GIF image"},
    Signature{8, "WEBP", "a WebP image"},
    Signature{0, "%PDF", "a PDF document"},
    Signature{0, "\177ELF", "a program or a shared library"},
    Signature{0, "\x1f\x8b", "compressed with gzip: unpack it first"},
    Signature{0, "\3757zXZ", "compressed with xz: unpack it first"},
    Signature{0, "\x28\xb5\x2f\xfd", "compressed with zstd: unpack it first"},
    Signature{257, "ustar", "a tar archive: unpack it first"},
};

bool has_at(std::string_view head, size_t offset, std::string_view mark) {
  return offset <= head.size() && head.substr(offset).starts_with(mark);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_text(std::string_view head) {
  return std::ranges::all_of(head,
                             [](unsigned char c) { return c >= ' ' || c == '\n' || c == '\r' || c == '\t'; });
}

// A FlatBuffer's identifier follows the offset of its root.
bool begins_as_tflite(std::string_view head) { return has_at(head, 4, "TFL3"); }

// An 8-byte length, then that much JSON.
bool is_safetensors(std::string_view head) { return has_at(head, 4, "\0\0\0\0{"sv); }

// A ModelProto opens with `ir_version` (field 1, a small number), and then the tag of another of its fields.
bool begins_as_onnx(std::string_view head) {
  constexpr std::string_view later_tags = "\x12\x1a\x22\x28\x32\x3a\x42\x72\xa2\xca\xd2";
  if (head.empty() || head[0] != '\x08' || is_safetensors(head)) return false;
  if (head.size() > 1 && static_cast<unsigned char>(head[1]) >= 0x80) return false;
  return head.size() < 3 || later_tags.find(head[2]) != std::string_view::npos;
}

std::string describe_text(std::string_view head) {
  const std::string lower = lower_case(head);
  if (contains(lower, "<!doctype html") || contains(lower, "<html")) {
    return "a web page, not the model itself: download it again from the link to the raw file";
  }
  if (lower.starts_with("<?xml")) return "XML text";
  return lower.starts_with('{') ? "JSON text" : "plain text";
}

std::string with_export_lines(std::string_view what, std::string_view how_to_build) {
  return std::string(what) + ". Export the model instead: `model = Net(); " + std::string(how_to_build) +
         "; torch.export.save(torch.export.export(model.eval(), (example,)), 'net.pt2')`";
}

std::string describe_pickle(std::string_view what) {
  return with_export_lines(std::string(what) + ", which is never loaded because unpickling can run any code",
                           "model.load_state_dict(torch.load(PATH, weights_only=True))");
}

std::string describe_zip(std::string_view contents) {
  constexpr size_t directory_bytes = size_t{1} << 20U;
  const std::string_view head = contents.substr(0, bytes_examined);
  // The names of all the members are listed at the end.
  const std::string_view tail = contents.substr(contents.size() - std::min(contents.size(), directory_bytes));
  if (contains(tail, "/archive_format") || contains(tail, "serialized_exported_program.json")) {
    return "a PyTorch program (.pt2), which only PyTorch can read: give it to the `strop` command that pip "
           "installs, or to strop.compile in Python";
  }
  if (contains(head, "/data/weights/")) return "a PyTorch program (.pt2) that is cut short: copy it again";
  if (contains(tail, "/constants.pkl")) {
    return with_export_lines("a saved TorchScript module, which PyTorch no longer exports",
                             "model.load_state_dict(torch.jit.load(PATH).state_dict())");
  }
  if (contains(head, ".pkl")) return describe_pickle("a PyTorch checkpoint");
  return contains(head, ".npy") ? "an archive of NumPy arrays (.npz)" : "a zip archive: unpack it first";
}

}  // namespace

FileKind file_kind(const Bytes& contents) {
  if (contents.text().starts_with(strop_magic)) return FileKind::strop;
  if (begins_as_tflite(contents.text())) return FileKind::tflite;
  return begins_as_onnx(contents.text()) ? FileKind::onnx : FileKind::other;
}

std::string describe_file(const Bytes& contents) {
  const std::string_view head = contents.text().substr(0, bytes_examined);
  if (head.empty()) return "empty";
  if (begins_as_tflite(head)) return "a TensorFlow Lite model";
  if (begins_as_onnx(head)) return "an ONNX model";
  for (const Signature& signature : signatures) {
    if (has_at(head, signature.offset, signature.mark)) return std::string(signature.description);
  }
  if (strop_magic.starts_with(head))
    return "a compiled Strop model, truncated to its first bytes: copy it again";
  if (head.starts_with("PK\3\4")) return describe_zip(contents.text());
  if (is_safetensors(head))
    return "a safetensors file, which holds weights but no graph: export the model to ONNX";
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    return describe_pickle("a Python pickle, perhaps a PyTorch checkpoint");
  }
  if (head.starts_with("BM") && has_at(head, 6, "\0\0\0\0"sv)) return "a BMP image";
  return is_text(head) ? describe_text(head) : "binary data of a kind that Strop does not recognise";
}

}  // namespace strop
