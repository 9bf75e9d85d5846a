# The conformance kit. Its CUnit part is a header, so building the library needs no CUnit.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c os/*/*.c)
onloan_keep_system_sources(sources)
if(WIN32)
  list(APPEND sources os/portable/thread_watch.c)
endif()
if(NOT ONLOAN_X86_64)
  list(TRANSFORM sources REPLACE ".*/single_step.c" os/portable/single_step.c)
endif()
add_library(onloan_conformance STATIC ${sources})
add_library(onloan::conformance ALIAS onloan_conformance)
set_target_properties(onloan_conformance PROPERTIES EXPORT_NAME conformance)
target_include_directories(onloan_conformance
                           PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(onloan_conformance PUBLIC onloan_memory
                      INTERFACE $<INSTALL_INTERFACE:$<TARGET_NAME_IF_EXISTS:onloan::onloan>>)

# The program behind `python -m onloan.testing`. Python's own heap and threads would be in the way.
if(ONLOAN_PYTHON)
  file(GLOB sources CONFIGURE_DEPENDS runner/*.c)
  add_executable(onloan_runner ${sources})
  target_link_libraries(onloan_runner PRIVATE onloan_conformance)
  if(WIN32) # its children must be loaded at the same address; see os/windows/child.c
    target_link_options(onloan_runner PRIVATE LINKER:--no-dynamicbase)
  endif()
  set_target_properties(onloan_runner PROPERTIES OUTPUT_NAME _runner RUNTIME_OUTPUT_DIRECTORY
                                                 ${PROJECT_BINARY_DIR}/python/onloan/testing)
  install(TARGETS onloan_runner RUNTIME DESTINATION onloan/testing COMPONENT python
          EXCLUDE_FROM_ALL)
endif()
