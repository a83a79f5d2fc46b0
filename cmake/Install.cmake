# The build folder is laid out as an installation is, so either can be given to find_package and pkg-config.
# In a wheel, the installation is the package's own folder.

include(CMakePackageConfigHelpers)
configure_file(cmake/FerruleConfig.cmake lib/cmake/Ferrule/FerruleConfig.cmake COPYONLY)
write_basic_package_version_file(lib/cmake/Ferrule/FerruleConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/ferrule.pc.in lib/pkgconfig/ferrule.pc @ONLY)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)

install(DIRECTORY include/ferrule DESTINATION include)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/cmake ${PROJECT_BINARY_DIR}/lib/pkgconfig DESTINATION lib)
install(TARGETS ferrule_runtime DESTINATION lib)
if(FERRULE_COMPILER)
  install(TARGETS ferrule DESTINATION lib)
  install(TARGETS ferrule_cli DESTINATION bin)
endif()
if(FERRULE_PYTHON)
  install(TARGETS _core DESTINATION .)
endif()
