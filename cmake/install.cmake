# What `cmake --install` copies, and the .deb and tarball that CPack makes of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/onnxrun)
install(TARGETS onnxrun_shared onnxrun_static EXPORT onnxrun
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/onnxrun.h TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)
install(FILES proto/onnx/LICENSE TYPE DOC RENAME LICENSE.onnx)
if(ONNXRUN_CUDA)
  install(TARGETS onnxrun_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
if(ONNXRUN_BUILD_COMMAND)
  install(TARGETS onnxrun)
  install(FILES docs/onnxrun.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

install(EXPORT onnxrun NAMESPACE onnxrun:: FILE onnxrunConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(onnxrunConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/onnxrunConfigVersion.cmake DESTINATION ${package_folder})

# The file finds the rest from its own place, so it holds under any prefix and in the tarball.
file(RELATIVE_PATH relative_include_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN archive_flags " " private_libraries)
configure_file(cmake/onnxrun.pc.in onnxrun.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/onnxrun.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(is_top_level)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_FILE_NAME onnxrun-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_CONTACT "The onnxrun project")
  set(CPACK_PACKAGE_DESCRIPTION "The command, the C library and its development files.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
