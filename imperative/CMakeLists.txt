# It has the memory layer's objects too, so that `-lonloan` is all that a program needs.
file(GLOB sources CONFIGURE_DEPENDS tensor/*.c engine/*.c device/*.c cuda/*.c copy/*.c dlpack/*.c
     arrow/*.c data/*.c)
if(NOT ONLOAN_CUDA)
  list(FILTER sources EXCLUDE REGEX "/imperative/cuda/[^/]*$")
  set_source_files_properties(device/kernels.c PROPERTIES COMPILE_DEFINITIONS OL_WITHOUT_CUDA)
endif()
add_library(onloan STATIC ${sources} $<TARGET_OBJECTS:onloan_memory_objects>)
add_library(onloan::onloan ALIAS onloan)
set_target_properties(onloan PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(onloan PUBLIC onloan_memory
                      PRIVATE $<BUILD_LOCAL_INTERFACE:onloan_dlpack_header>)
target_include_directories(onloan PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# Their loops run over a few axes, where setting up vectors costs more than they save.
set_source_files_properties(tensor/index.c tensor/shape.c tensor/tensor.c tensor/view.c
                            PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
if(ONLOAN_OPS)
  add_subdirectory(ops)
endif()

file(GLOB loops CONFIGURE_DEPENDS engine/loops/*.c)
list(FILTER loops EXCLUDE REGEX "/shuffles.c$")
onloan_add_kernels(onloan ${loops})
# Short rows take the shuffles of a lower level.
onloan_add_kernels_at(onloan "${onloan_all_levels}" engine/loops/shuffles.c)
