file(GLOB sources CONFIGURE_DEPENDS tensor/*.c engine/*.c cuda/*.c copy/*.c dlpack/*.c
     arrow/*.c data/*.c)
target_sources(onloan PRIVATE ${sources})
target_include_directories(onloan PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# Their loops run over a few axes, where setting up vectors costs more than they save.
set_source_files_properties(tensor/index.c tensor/shape.c tensor/tensor.c tensor/view.c
                            TARGET_DIRECTORY onloan
                            PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
if(ONLOAN_OPS)
  add_subdirectory(ops)
endif()

file(GLOB loops CONFIGURE_DEPENDS engine/loops/*.c)
list(FILTER loops EXCLUDE REGEX "/shuffles.c$")
onloan_add_kernels(onloan ${loops})
# Short rows take the shuffles of a lower level.
onloan_add_kernels_at(onloan "${onloan_all_levels}" engine/loops/shuffles.c)
