strop_component(io USES base APART stb.cpp)

find_package(ZLIB REQUIRED)
find_path(STROP_STB_INCLUDE stb_image.h PATH_SUFFIXES stb REQUIRED)
find_path(STROP_PROTOZERO_INCLUDE protozero/pbf_reader.hpp REQUIRED)
target_include_directories(strop_io SYSTEM PRIVATE ${STROP_STB_INCLUDE} ${STROP_PROTOZERO_INCLUDE})
target_link_libraries(strop_io PRIVATE ZLIB::ZLIB)
