# What `cmake --install` and the wheel hold. Nothing installed names its prefix, so it can be moved.
#
#   program  the command, and a folder laid out like a checkout with the suites and goldens
#   python   the Python package, in that folder; a wheel has it in site-packages instead
#   engine   the library, its header and the files for find_package

include(CMakePackageConfigHelpers)

install(TARGETS lockstep COMPONENT program)
install(DIRECTORY cases DESTINATION ${lockstep_data_folder} COMPONENT program)
install(DIRECTORY reference/golden DESTINATION ${lockstep_data_folder}/reference COMPONENT program)

install(DIRECTORY reports/lockstep DESTINATION ${lockstep_data_folder}/reports COMPONENT python
  PATTERN __pycache__ EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(TARGETS lockstep_sealed EXPORT lockstep ARCHIVE COMPONENT engine
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY engine/api/lockstep TYPE INCLUDE COMPONENT engine)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-targets.cmake
  DESTINATION ${package_folder} COMPONENT engine)
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/lockstep-config.cmake ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake
  DESTINATION ${package_folder} COMPONENT engine)
