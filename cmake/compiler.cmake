# The compiler settings of all our code.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The hot loops are unrolled by hand, so -O3 would only add size.
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
# A host project that chose no kind of build would otherwise get kernels that are many times slower.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O2)
endif()

add_compile_definitions(_GNU_SOURCE)
# Multiplies and adds fuse only where the code says so: results must not depend on inlining.
add_compile_options(-ffp-contract=off -fno-math-errno)
# For code that uses __builtin_constant_p, which GCC 12 miscompiles when its inliner follows
# constants through structs. tests/unit/test_compiler.c shows how.
set(constant_p_options $<$<C_COMPILER_ID:GNU>:--param=ipa-max-agg-items=0>)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-missing-field-initializers)
if(ONNXRUN_WERROR)
  add_compile_options(-Werror)
endif()

if(ONNXRUN_SANITIZE)
  add_compile_definitions(ONNXRUN_SANITIZE)
  add_compile_options(-fsanitize=${ONNXRUN_SANITIZE} -fno-sanitize-recover=all -O1 -g1
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ONNXRUN_SANITIZE})
endif()
