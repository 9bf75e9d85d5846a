# The operators and their gradients. A target of their own, so that users of the allocators need
# no BLAS.
file(GLOB sources CONFIGURE_DEPENDS *.c ../autograd/*.c ../backward/*.c elementwise/*.c)
list(FILTER sources EXCLUDE REGEX expressions.c$)
add_library(onloan_ops STATIC ${sources})
add_library(onloan::ops ALIAS onloan_ops)
set_target_properties(onloan_ops PROPERTIES EXPORT_NAME ops)
target_link_libraries(onloan_ops PUBLIC onloan)

option(ONLOAN_LIBMVEC "Take vector maths from glibc's libmvec if it is there" ON)
if(ONLOAN_LIBMVEC)
  include(CheckLibraryExists)
  check_library_exists(mvec _ZGVeN16v_expf "" OL_HAVE_MVEC_EXP)
  check_library_exists(mvec _ZGVeN16v_erff "" OL_HAVE_MVEC_ERF)
  add_compile_definitions($<$<BOOL:${OL_HAVE_MVEC_EXP}>:OL_HAVE_MVEC_EXP>
                          $<$<BOOL:${OL_HAVE_MVEC_ERF}>:OL_HAVE_MVEC_ERF>)
  if(OL_HAVE_MVEC_EXP)
    target_link_libraries(onloan_ops PUBLIC mvec)
  endif()
endif()

file(GLOB loops CONFIGURE_DEPENDS loops/*.c elementwise/expressions.c)
onloan_add_kernels(onloan_ops ${loops})

include(${PROJECT_SOURCE_DIR}/cmake/blas.cmake)
