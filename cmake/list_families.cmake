# cmake -DFOLDER=src/ops -DOUTPUT=families.h -P list_families.cmake
# Writes FAMILY(NAME) for each `const Operator NAME_operators[]`, so that a new file lists itself.
file(GLOB_RECURSE sources ${FOLDER}/*.c)
set(definition "^const Operator ([a-z0-9_]+)_operators\\[\\]")
set(text "")
foreach(source IN LISTS sources)
  file(STRINGS ${source} line REGEX "${definition}")
  if(line MATCHES "${definition}")
    string(APPEND text "FAMILY(${CMAKE_MATCH_1})\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "${text}") # leaves an unchanged file alone
