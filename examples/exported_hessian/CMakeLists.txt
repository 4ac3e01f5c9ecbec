cmake_minimum_required(VERSION 3.18)
project(newton LANGUAGES C)

set(EXPORTED "${CMAKE_CURRENT_SOURCE_DIR}/exported" CACHE PATH "Where export.py wrote its files")
add_subdirectory("${EXPORTED}" rosenbrock)

add_executable(newton newton.c)
target_link_libraries(newton PRIVATE graphc::rosenbrock m)
