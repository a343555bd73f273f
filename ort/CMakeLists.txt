# ONNX Runtime's C interface, as two libraries that each hold all of onnxrun:
#   onnxrun_ort          libonnxrun_ort.so, for LD_PRELOAD; it also answers dlopen
#   onnxrun_onnxruntime  libonnxruntime.so.1, to put in the place of ONNX Runtime's file
file(GLOB ort_sources CONFIGURE_DEPENDS *.c)
list(FILTER ort_sources EXCLUDE REGEX "/preload\\.c$")
add_library(onnxrun_ort_objects OBJECT ${ort_sources})
target_link_libraries(onnxrun_ort_objects PUBLIC onnxrun::static)
target_compile_options(onnxrun_ort_objects PRIVATE $<$<CONFIG:Release>:-Os>)

add_library(onnxrun_ort SHARED preload.c)
set_source_files_properties(preload.c PROPERTIES COMPILE_OPTIONS
                            "-O2;-foptimize-sibling-calls;-fno-sanitize=all")
add_library(onnxrun_onnxruntime SHARED)
set_target_properties(onnxrun_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime SOVERSION 1)
foreach(target onnxrun_ort onnxrun_onnxruntime)
  target_link_libraries(${target} PRIVATE onnxrun_ort_objects)
  # A worker or an asynchronous run may outlive dlclose.
  target_link_options(${target} PRIVATE LINKER:--gc-sections,--exclude-libs,ALL,-z,nodelete)
endforeach()

# A binary asks the loader for the exact release that it was linked with, as in VERS_1.24.2, so each
# release is declared. The symbols themselves have no version, and thus match any.
set(versions "")
foreach(minor RANGE 0 63)
  foreach(patch RANGE 0 5)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(GENERATE OUTPUT versions.map CONTENT "${versions}")
target_link_options(onnxrun_onnxruntime PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/versions.map)

# onnxruntime-genai opens the library that it finds in the Python package called onnxruntime. A wheel
# cannot hold links, so ours has an empty library there, which only needs libonnxrun_ort.so.
if(ONNXRUN_BUILD_PYTHON)
  set(link_folder onnxrun/_stand_in/onnxruntime/capi)
  file(GENERATE OUTPUT empty.c CONTENT "")
  add_library(onnxrun_ort_link MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  target_link_libraries(onnxrun_ort_link PRIVATE -Wl,--no-as-needed onnxrun_ort)
  set_target_properties(
    onnxrun_ort_link PROPERTIES OUTPUT_NAME onnxruntime SUFFIX .so.1 INSTALL_RPATH $ORIGIN/../../..
                                LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/${link_folder})
  set_target_properties(onnxrun_ort PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                               ${PROJECT_BINARY_DIR}/python/onnxrun)
endif()

if(SKBUILD)
  install(TARGETS onnxrun_ort DESTINATION onnxrun)
  install(TARGETS onnxrun_ort_link DESTINATION ${link_folder})
elseif(ONNXRUN_INSTALL)
  # In a folder of their own, so that no program gets them without asking.
  include(GNUInstallDirs)
  install(TARGETS onnxrun_ort onnxrun_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR}/onnxrun)
endif()
