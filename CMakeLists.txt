cmake_minimum_required(VERSION 3.18)
project(onnxrun VERSION 0.1.0 DESCRIPTION "A small, fast ONNX runtime" LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(ONNXRUN_BUILD_COMMAND "Build the command (needs libyaml, libzip and jansson)" ${is_top_level})
option(ONNXRUN_BUILD_TESTS "Build the tests (needs cmocka)" OFF)
option(ONNXRUN_BUILD_PYTHON "Build the Python package" ${ONNXRUN_BUILD_TESTS})
option(ONNXRUN_BUILD_ORT "Build the libraries with ONNX Runtime's C interface" ${is_top_level})
option(ONNXRUN_CUDA "Build the CUDA back end (needs nvcc, cuDNN 9 and cuBLASLt)" OFF)
option(ONNXRUN_INSTALL "Provide the install and package targets" ${is_top_level})
option(ONNXRUN_FUZZ "Build the fuzz targets (needs Clang and ONNXRUN_SANITIZE)" OFF)
option(ONNXRUN_EMULATE_AVX512 "For tests: run the AVX-512 kernels, slowly, on AVX2" OFF)
option(ONNXRUN_WERROR "Treat warnings as errors" OFF)
set(ONNXRUN_SANITIZE "" CACHE STRING "Sanitizers to build with, as in address,undefined")

if(is_top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

include(cmake/compiler.cmake)
include(cmake/library.cmake)

if(ONNXRUN_CUDA)
  add_subdirectory(src/cuda)
endif()

if(ONNXRUN_BUILD_COMMAND)
  add_subdirectory(tools)
endif()

if(ONNXRUN_BUILD_ORT)
  add_subdirectory(ort)
endif()

if(ONNXRUN_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(ONNXRUN_INSTALL)
  include(cmake/install.cmake)
endif()

if(ONNXRUN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(ONNXRUN_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
