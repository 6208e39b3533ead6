# cmake -S examples/c -B build-example -DCMAKE_PREFIX_PATH=WHERE_STROP_IS_INSTALLED && cmake --build build-example
cmake_minimum_required(VERSION 3.16)
project(strop_c_example LANGUAGES C)

find_package(strop REQUIRED)

add_executable(classify classify.c)
set_target_properties(classify PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(classify PRIVATE strop::runtime)
