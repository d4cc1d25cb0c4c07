cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C)

include(FetchContent)
FetchContent_Declare(vkferry GIT_REPOSITORY "${repository}" GIT_TAG main)
FetchContent_MakeAvailable(vkferry)

include(../programs.cmake)
