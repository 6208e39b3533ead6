#include "io/array_files.hpp"

#include <cmath>

#include "base/files.hpp"
#include "refusal.hpp"
#include "support/scratch_folder.hpp"

namespace strop::io {
namespace {

using namespace std::string_literals;
using Values = std::vector<double>;

Array parse_one(const std::string& contents) {
  return parse_arrays(Bytes::copy_of(contents), "file").at(0).array;
}

std::string npy(const std::string& type, const std::string& order, const std::string& shape,
                const std::string& data) {
  const std::string header =
      format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", type, order, shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, ReadsColumnMajorOrder) {
  const Array array = parse_one(npy("'|u1'", "True", "(2, 3, 2)", "\0\6\2\10\4\12\1\7\3\11\5\13"s));
  EXPECT_EQ(array.extents, (Extents{2, 3, 2}));
  EXPECT_EQ(to_doubles(array), (Values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
}

TEST(Npy, ReadsBigEndianNumbers) {
  EXPECT_EQ(to_doubles(parse_one(npy("'>i2'", "False", "(2,)", "\1\2\xff\xfe"))), (Values{258, -2}));
  EXPECT_EQ(to_doubles(parse_one(npy("'>f4'", "False", "()", "\x3f\xc0\0\0"s))), Values{1.5});
}

TEST(Npy, ReadsHalves) {
  EXPECT_EQ(to_doubles(parse_one(npy("'<f2'", "False", "(3,)", "\0\xc1\1\0\0\x7c"s))),
            (Values{-2.5, 0x1p-24, INFINITY}));
}

TEST(Npy, RefusesOtherTypesAndImpossibleShapes) {
  for (const char* type : {"'<c8'", "'|O'", "'<U2'", "[('a', '<f4')]"}) {
    EXPECT_TRUE(refused([&] { parse_one(npy(type, "False", "(1,)", "12345678")); }, "Expected real numbers"));
  }
  for (const char* shape : {"(-1,)", "(4294967296, 4294967296)", "(a,)", "3", "(1000000000000,)"}) {
    EXPECT_TRUE(refused([&] { parse_one(npy("'<f4'", "False", shape, "1234")); }, "damaged"));
  }
}

TEST(OnnxTensor, ReadsRawAndTypedValues) {
  // Two i16 elements named "t".
  const std::string head = "\x08\x02\x10\x05\x42\x01t";
  EXPECT_EQ(parse_arrays(Bytes::copy_of(head + "\x4a\x04\1\0\2\0"s), "file").at(0).name, "t");
  EXPECT_EQ(to_doubles(parse_one(head + "\x4a\x04\1\0\xfe\xff"s)), (Values{1, -2}));
  EXPECT_EQ(to_doubles(parse_one(head + "\x2a\x0b\1\xfe\xff\xff\xff\xff\xff\xff\xff\xff\1")),
            (Values{1, -2}));
  EXPECT_TRUE(refused([&] { parse_one(head + "\x4a\x02\1\0"s); }, "needs 4 bytes"));
  EXPECT_TRUE(refused([&] { parse_one(head + "\x4a\x04\1"); }, "truncated"));
}

TEST(ArrayFiles, NpzKeepsNamesOrderTypesAndShapes) {
  std::vector<NamedArray> arrays;
  for (const DType dtype : {DType::u64, DType::f32, DType::f16, DType::f64, DType::i8, DType::boolean}) {
    const std::string bytes =
        std::string("abcdefghijklmnop").substr(0, static_cast<size_t>(2 * size_of(dtype)));
    arrays.push_back({format("/layer/{}:0", dtype), {dtype, {2, 1}, Bytes::copy_of(bytes)}});
  }
  arrays.push_back({"scalar", {DType::u8, {}, Bytes::copy_of("x")}});
  arrays.push_back({"empty", {DType::f32, {0}, Bytes::allocate(0)}});
  const testing::ScratchFolder folder;
  write_arrays(folder / "a.npz", arrays);

  const std::vector<NamedArray> read = parse_arrays(read_file(folder / "a.npz"), "a.npz");
  ASSERT_EQ(read.size(), arrays.size());
  for (size_t i = 0; i < read.size(); ++i) {
    EXPECT_EQ(read[i].name, arrays[i].name);
    EXPECT_EQ(read[i].array.dtype, arrays[i].array.dtype);
    EXPECT_EQ(read[i].array.extents, arrays[i].array.extents);
    EXPECT_EQ(read[i].array.bytes.text(), arrays[i].array.bytes.text());
  }
  EXPECT_TRUE(refused([&] { write_arrays(folder / "a.npy", arrays); }, ".npz"));
}

TEST(ArrayFiles, EveryTruncationIsRefused) {
  const testing::ScratchFolder folder;
  for (const char* name : {"a.npy", "a.npz"}) {
    write_arrays(folder / name, {{"a", {DType::u8, {4}, Bytes::copy_of("data")}}});
    const std::string whole(read_file(folder / name).text());
    // The last bytes of an archive only describe its comment.
    for (size_t length = 0; length < whole.size() - 2; ++length) {
      EXPECT_TRUE(refused([&] { parse_one(whole.substr(0, length)); }, "file")) << name << " of " << length;
    }
  }
}

TEST(ArrayFiles, MembersThatShareTheirBytesAreRefused) {
  const testing::ScratchFolder folder;
  write_arrays(folder / "a.npz", {{"a", {DType::u8, {1000}, Bytes::allocate(1000)}}});
  std::string archive(read_file(folder / "a.npz").text());
  const size_t entry = archive.rfind("PK\1\2");
  const size_t end = archive.rfind("PK\5\6");
  archive[end + 10] = 2;  // the number of entries
  archive.insert(end, archive.substr(entry, end - entry));
  EXPECT_TRUE(refused([&] { parse_one(archive); }, "more bytes than it has"));
}

TEST(ArrayFiles, AChangedByteInAnArchiveNeverChangesTheValues) {
  const testing::ScratchFolder folder;
  write_arrays(folder / "a.npz", {{"a", {DType::u8, {4}, Bytes::copy_of("data")}}});
  const std::string whole(read_file(folder / "a.npz").text());
  for (size_t position = 0; position < whole.size(); ++position) {
    std::string changed = whole;
    changed[position] = static_cast<char>(~changed[position]);
    try {
      EXPECT_EQ(parse_one(changed).bytes.text(), "data") << position;
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::input);
    }
  }
}

}  // namespace
}  // namespace strop::io
