cmake_minimum_required(VERSION 3.16)
project(finddb_examples C CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(finddb 0.1 REQUIRED)

add_executable(transpose transpose.c)
target_link_libraries(transpose PRIVATE finddb::finddb)

add_executable(ship ship.c)
target_link_libraries(ship PRIVATE finddb::finddb)

add_executable(plugin plugin.cpp)
target_link_libraries(plugin PRIVATE finddb::static)
