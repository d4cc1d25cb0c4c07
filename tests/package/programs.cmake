# The same three programs, however the project got vkferry. scripts/checks/package puts first.c and
# saxpy.* from examples-c/ beside this project's CMakeLists.txt.
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

add_executable(first first.c)
target_link_libraries(first PRIVATE vkferry::vkferry)

add_executable(saxpy saxpy.c)
target_link_libraries(saxpy PRIVATE vkferry::vkferry)
vkferry_add_kernel(saxpy saxpy.comp)

add_executable(loaded ../loaded.c)
target_link_libraries(loaded PRIVATE vkferry::headers)
vkferry_add_kernel(loaded ../answer.comp NAME answer_kernel OPTIONS -DTENS=40)
