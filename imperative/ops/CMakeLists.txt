# The operators and their gradients, apart from the runtime so that its users need no BLAS.
file(GLOB sources CONFIGURE_DEPENDS *.c elementwise/*.c ../autograd/*.c ../backward/*.c)
list(FILTER sources EXCLUDE REGEX "/(blas|expressions).c$")
add_library(onloan_ops_objects OBJECT ${sources})
target_link_libraries(onloan_ops_objects PUBLIC onloan)

option(ONLOAN_LIBMVEC "Take vector maths from glibc's libmvec if it is there" ON)
if(ONLOAN_LIBMVEC)
  include(CheckLibraryExists)
  check_library_exists(mvec _ZGVeN16v_expf "" OL_HAVE_MVEC_EXP)
  check_library_exists(mvec _ZGVeN16v_erff "" OL_HAVE_MVEC_ERF)
  add_compile_definitions($<$<BOOL:${OL_HAVE_MVEC_EXP}>:OL_HAVE_MVEC_EXP>
                          $<$<BOOL:${OL_HAVE_MVEC_ERF}>:OL_HAVE_MVEC_ERF>)
  if(OL_HAVE_MVEC_EXP)
    set(mvec mvec)
  endif()
endif()

# What the Python package links. It reaches NumPy's BLAS through the hooks.
add_library(onloan_hooked_ops STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:onloan_ops_objects>)
target_link_libraries(onloan_hooked_ops PUBLIC onloan ${mvec})
file(GLOB loops CONFIGURE_DEPENDS loops/*.c elementwise/expressions.c)
onloan_add_kernels(onloan_hooked_ops ${loops})
get_target_property(objects onloan_hooked_ops SOURCES)
target_sources(onloan_hooked_ops PRIVATE blas.c)
if(SKBUILD AND NOT ONLOAN_TESTS AND NOT ONLOAN_BENCHMARKS)
  return()
endif()

# What C programs link.
add_library(onloan_ops STATIC ${objects} blas.c)
add_library(onloan::ops ALIAS onloan_ops)
set_target_properties(onloan_ops PROPERTIES EXPORT_NAME ops)
target_link_libraries(onloan_ops PUBLIC onloan ${mvec})

option(ONLOAN_CBLAS "Link onloan::ops to a CBLAS, for the largest matrix products"
       ${PROJECT_IS_TOP_LEVEL})
if(ONLOAN_CBLAS)
  set(BLA_SIZEOF_INTEGER 4)
  find_package(BLAS REQUIRED)
  find_path(CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)
  target_compile_definitions(onloan_ops PRIVATE OL_LINKS_CBLAS)
  target_include_directories(onloan_ops SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})
  target_link_libraries(onloan_ops PRIVATE ${BLAS_LIBRARIES})
  set_target_properties(onloan_ops PROPERTIES BLAS_LIBRARIES "${BLAS_LIBRARIES}")
endif()
