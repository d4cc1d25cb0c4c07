cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C)

find_package(vkferry 0.1 CONFIG REQUIRED)

include(../programs.cmake)
