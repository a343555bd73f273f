# A user's project, for .ci/package and .ci/ports. It embeds the sources in ONNXRUN_SOURCES, or else
# finds the installed package.
cmake_minimum_required(VERSION 3.18)
project(host LANGUAGES C)

set(LINKAGES shared static CACHE STRING "The forms of the library to link with")
if(ONNXRUN_SOURCES)
  add_subdirectory(${ONNXRUN_SOURCES} onnxrun EXCLUDE_FROM_ALL)
else()
  find_package(onnxrun 0.1 REQUIRED)
endif()

foreach(linkage IN LISTS LINKAGES)
  add_executable(clip_${linkage} ../../examples/clip.c clashing_names.c)
  target_link_libraries(clip_${linkage} PRIVATE onnxrun::${linkage})
endforeach()
