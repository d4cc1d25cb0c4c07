cmake_policy(VERSION 3.20...3.31)

# Defines the same two targets for the build tree and for the installed package. A fifth argument,
# GLOBAL, shows them to the whole build.
function(_vkferry_import_targets include_dir lib_dir soname link_by_name)
  if(TARGET vkferry::vkferry)
    return()
  endif()

  add_library(vkferry::headers INTERFACE IMPORTED ${ARGN})
  target_include_directories(vkferry::headers INTERFACE "${include_dir}")
  target_link_libraries(vkferry::headers INTERFACE ${CMAKE_DL_LIBS})

  add_library(vkferry::vkferry SHARED IMPORTED ${ARGN})
  target_link_libraries(vkferry::vkferry INTERFACE vkferry::headers)
  if(link_by_name)
    set_target_properties(vkferry::vkferry PROPERTIES
      IMPORTED_LOCATION "${lib_dir}/libvkferry.so" IMPORTED_NO_SONAME ON)
  else()
    set_target_properties(vkferry::vkferry PROPERTIES
      IMPORTED_LOCATION "${lib_dir}/${soname}" IMPORTED_SONAME ${soname})
  endif()
endfunction()
