cmake_minimum_required(VERSION 3.16)
project(strop_cpp_example LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(strop REQUIRED)

add_executable(compile_model compile_model.cpp)
target_link_libraries(compile_model PRIVATE strop::compiler)

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE strop::runtime)
