# The library: onnxrun::shared and onnxrun::static, and onnxrun_internal for the unit tests.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

set(generated_folder ${PROJECT_BINARY_DIR}/generated)
set(generated_sources ${generated_folder}/onnx/onnx-ml.pb-c.c ${generated_folder}/onnx/onnx-data.pb-c.c)
set(proto_files ${PROJECT_SOURCE_DIR}/proto/onnx/onnx-ml.proto
                ${PROJECT_SOURCE_DIR}/proto/onnx/onnx-data.proto)
file(MAKE_DIRECTORY ${generated_folder})
add_custom_command(
  OUTPUT ${generated_sources}
  COMMAND ${PROTOC_C} --proto_path=${PROJECT_SOURCE_DIR}/proto --c_out=${generated_folder} ${proto_files}
  DEPENDS ${proto_files}
  VERBATIM)

add_library(onnxrun_settings INTERFACE)
target_include_directories(onnxrun_settings INTERFACE include src)
target_include_directories(onnxrun_settings SYSTEM INTERFACE ${generated_folder})
target_compile_options(onnxrun_settings INTERFACE -ffunction-sections -fdata-sections)
# Unwind tables would be a tenth of the library. The other kinds of build keep them, for profilers.
if(NOT ONNXRUN_SANITIZE)
  target_compile_options(onnxrun_settings INTERFACE
                         "$<$<CONFIG:Release>:-fno-asynchronous-unwind-tables;-fno-unwind-tables>")
endif()
target_compile_options(onnxrun_settings INTERFACE
                       "$<$<C_COMPILER_ID:GNU>:-fno-align-functions;-fno-align-jumps>")
set(library_dependencies PkgConfig::PROTOBUF_C Threads::Threads m ${CMAKE_DL_LIBS})
set(dependency_prefixes PROTOBUF_C) # of the variables that pkg_check_modules sets

# Two libraries serve only text operators, and are left out if they are missing.
file(GLOB text_sources src/ops/text/*.c)
function(use_if_found name module purpose)
  option(ONNXRUN_WITH_${name} "Use ${module}, if it is found, for ${purpose}" ON)
  if(ONNXRUN_WITH_${name})
    pkg_check_modules(${name} IMPORTED_TARGET ${module})
  endif()
  if(ONNXRUN_WITH_${name} AND ${name}_FOUND)
    set_property(SOURCE ${text_sources} APPEND PROPERTY COMPILE_DEFINITIONS ONNXRUN_WITH_${name})
    set(library_dependencies ${library_dependencies} PkgConfig::${name} PARENT_SCOPE)
    set(dependency_prefixes ${dependency_prefixes} ${name} PARENT_SCOPE)
  else()
    message(STATUS "Building without ${module}, and so without ${purpose}")
  endif()
endfunction()
use_if_found(PCRE2 libpcre2-8 "RegexFullMatch and Tokenizer")
use_if_found(UTF8PROC libutf8proc "StringNormalizer beyond ASCII")

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/base/*.c src/graph/*.c src/parser/*.c
     src/optimize/*.c src/runtime/*.c src/engines/*.c src/ops/*.c src/exec/*.c)
add_library(onnxrun_core OBJECT ${core_sources} src/kernels/select.c ${generated_sources})
add_custom_target(
  onnxrun_families
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/src/ops
          -DOUTPUT=${generated_folder}/ops/families.h -P ${CMAKE_CURRENT_LIST_DIR}/list_families.cmake
  BYPRODUCTS ${generated_folder}/ops/families.h
  VERBATIM)
add_dependencies(onnxrun_core onnxrun_families)
target_link_libraries(onnxrun_core PRIVATE onnxrun_settings ${library_dependencies})
set(library_objects $<TARGET_OBJECTS:onnxrun_core>)

# Rules and the loader run once for each node, and spend their time in what they call.
file(GLOB_RECURSE rule_sources src/parser/rules/*.c src/graph/builder.c src/graph/idioms.c
     src/graph/quantized.c src/optimize/*.c src/exec/load/*.c
     src/base/os/*.c src/parser/decode/files.c)
list(FILTER rule_sources EXCLUDE REGEX "/optimize/(batch_norm|block_weights|embeddings)\\.c$")
# So do these, which plan an operator or read its attributes.
file(GLOB planning_sources src/engines/pool/plan.c src/engines/reduce/slices.c src/ops/pool/*.c
     src/ops/algebra/e*.c src/ops/norm/batch_*.c src/ops/recurrent/cell.c
     src/ops/recurrent/recurrent.c src/ops/recurrent/weights.c src/ops/text/re2_syntax.c
     src/ops/learning/forest_b*.c src/ops/text/pattern.c src/ops/text/regex.c
     src/ops/image/resize*.c src/ops/norm/layer_norm.c src/ops/elementwise/a*.c
     src/ops/elementwise/c*.c src/ops/elementwise/logic.c)
list(FILTER planning_sources EXCLUDE REGEX "/unpool\\.c$")
list(APPEND rule_sources ${planning_sources})
set_source_files_properties(${rule_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# The kernels are written once, and compiled for each instruction set.
set(instruction_sets generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND instruction_sets neon)
endif()
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
if(ONNXRUN_EMULATE_AVX512)
  include(tests/emulation/emulation.cmake)
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/kernels/*.c)
list(FILTER kernel_sources EXCLUDE REGEX "/kernels/select\\.c$")
# GCC's last scheduling pass bunches a tile's additions, which then wait for the same units.
set_source_files_properties(src/kernels/gemm/paired/multiply.c
                            PROPERTIES COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns2>)
# It would copy these loops for the branches around them. The generic norms and pools, which few
# processors run, also give up about a tenth of their speed for a quarter of their size.
set(single_loops $<$<C_COMPILER_ID:GNU>:--param=max-jump-thread-duplication-stmts=0>)
set(is_generic $<STREQUAL:$<TARGET_PROPERTY:NAME>,onnxrun_generic>)
set_source_files_properties(src/kernels/reduce/reduce.c PROPERTIES COMPILE_OPTIONS ${single_loops})
set_source_files_properties(
  src/kernels/reduce/moments.c src/kernels/pool/gather.c src/kernels/pool/fold.c
  PROPERTIES COMPILE_OPTIONS "${single_loops};$<$<AND:$<CONFIG:Release>,${is_generic}>:-Os>")
foreach(name IN LISTS instruction_sets)
  string(TOUPPER ${name} upper_name)
  add_library(onnxrun_${name} OBJECT ${kernel_sources})
  target_link_libraries(onnxrun_${name} PRIVATE onnxrun_settings)
  target_compile_definitions(onnxrun_${name} PRIVATE KERNELS_${upper_name})
  target_compile_options(onnxrun_${name} PRIVATE ${${name}_flags} -ftree-vectorize -Wno-psabi
                         ${constant_p_options})
  list(APPEND library_objects $<TARGET_OBJECTS:onnxrun_${name}>)
endforeach()

add_library(onnxrun_shared SHARED ${library_objects})
set_target_properties(onnxrun_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
target_link_libraries(onnxrun_shared PRIVATE ${library_dependencies})
target_link_options(onnxrun_shared PRIVATE LINKER:--gc-sections)

# Packed relocations take a fiftieth of the room, where the system's loader reads them.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS LINKER:--fatal-warnings,-z,pack-relative-relocs)
check_c_source_compiles("#include <features.h>
  int main(void) { _Static_assert(__GLIBC_PREREQ(2, 36), \"\"); return 0; }" ONNXRUN_PACKS_RELOCATIONS)
unset(CMAKE_REQUIRED_LINK_OPTIONS)
if(ONNXRUN_PACKS_RELOCATIONS)
  target_link_options(onnxrun_shared PRIVATE LINKER:-z,pack-relative-relocs)
endif()

# Hidden visibility means nothing in an archive. So it holds a single object, in which every name but
# the public ones is local, and none can clash with one of the host's.
set(whole_object ${PROJECT_BINARY_DIR}/onnxrun.o)
list(TRANSFORM instruction_sets PREPEND onnxrun_ OUTPUT_VARIABLE kernel_targets)
add_custom_command(
  OUTPUT ${whole_object}
  COMMAND ${CMAKE_LINKER} -r -o ${whole_object} ${library_objects}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${whole_object}
  DEPENDS onnxrun_core ${kernel_targets} ${library_objects}
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(onnxrun_static STATIC ${whole_object})
set_target_properties(onnxrun_static PROPERTIES LINKER_LANGUAGE C)

# What the archive needs is named plainly, so that a host need not look for it with pkg-config.
foreach(prefix IN LISTS dependency_prefixes)
  list(APPEND archive_flags ${${prefix}_LDFLAGS})
  get_target_property(files PkgConfig::${prefix} INTERFACE_LINK_LIBRARIES)
  foreach(file IN LISTS files)
    target_link_libraries(onnxrun_static INTERFACE $<BUILD_INTERFACE:${file}>)
  endforeach()
endforeach()
list(TRANSFORM archive_flags REPLACE ".+" "$<INSTALL_INTERFACE:\\0>" OUTPUT_VARIABLE installed_flags)
target_link_libraries(onnxrun_static INTERFACE ${installed_flags} m pthread ${CMAKE_DL_LIBS})

foreach(linkage shared static)
  add_library(onnxrun::${linkage} ALIAS onnxrun_${linkage})
  set_target_properties(onnxrun_${linkage} PROPERTIES OUTPUT_NAME onnxrun EXPORT_NAME ${linkage})
  target_include_directories(onnxrun_${linkage} INTERFACE
                             $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()

add_library(onnxrun_internal STATIC EXCLUDE_FROM_ALL ${library_objects})
target_link_libraries(onnxrun_internal PUBLIC onnxrun_settings ${library_dependencies})
