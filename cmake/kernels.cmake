set(onloan_all_levels baseline)
if(ONLOAN_X86_64)
  list(APPEND onloan_all_levels avx2 avx512)
endif()

set(onloan_levels ${onloan_all_levels})
if(ONLOAN_X86_64 AND ONLOAN_NATIVE)
  set(CMAKE_REQUIRED_FLAGS -march=native)
  check_symbol_exists(__AVX2__ "" ONLOAN_HAS_AVX2)
  check_symbol_exists(__AVX512VBMI__ "" ONLOAN_HAS_AVX512)
  unset(CMAKE_REQUIRED_FLAGS)
  if(ONLOAN_HAS_AVX512)
    set(onloan_levels avx512)
  elseif(ONLOAN_HAS_AVX2)
    set(onloan_levels avx2)
  else()
    set(onloan_levels baseline)
  endif()
endif()
if(NOT onloan_levels MATCHES ";")
  add_compile_definitions(OL_ONLY_LEVEL=${onloan_levels})
endif()

# onloan_add_kernels(TARGET SOURCES...) builds the sources once for each instruction set and adds
# the objects to TARGET. imperative/engine/isa.h names their symbols and picks a level at run time.
function(onloan_add_kernels target)
  onloan_add_kernels_at(${target} "${onloan_levels}" ${ARGN})
endfunction()

function(onloan_add_kernels_at target levels)
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi
                   -mprefer-vector-width=512)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  list(GET ARGN 0 first_source)
  cmake_path(GET first_source STEM stem)
  foreach(level ${levels})
    set(objects ${target}_${folder}_${stem}_${level})
    add_library(${objects} OBJECT ${ARGN})
    target_include_directories(${objects} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${objects} PRIVATE OL_LEVEL=${level})
    # Nobody reads errno or the floating-point flags, and without them selects become vectors.
    # Contraction stays off so that every level rounds alike.
    target_compile_options(${objects} PRIVATE ${${level}_flags} -fno-math-errno -fno-trapping-math
                                              -ffp-contract=off)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endfunction()
