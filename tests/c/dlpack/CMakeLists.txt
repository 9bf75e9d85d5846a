onloan_add_suite(test_dlpack onloan_dlpack_header)

# libFuzzer comes with clang, so the fuzzer is built apart, whichever compiler builds the rest. The
# validation is compiled into it with coverage, and the library supplies the remainder.
find_program(ONLOAN_FUZZ_COMPILER NAMES clang DOC "A clang that has libFuzzer")
set(instrumented dlpack/import.c dlpack/types.c dlpack/export.c tensor/shape.c)
list(TRANSFORM instrumented PREPEND ${PROJECT_SOURCE_DIR}/imperative/)

# Also compiled as usual, for the warnings and for compile_commands.json.
add_library(fuzz_dlpack_checked OBJECT fuzz_dlpack.c)
target_link_libraries(fuzz_dlpack_checked PRIVATE onloan onloan_dlpack_header)

if(NOT ONLOAN_SANITIZE AND (ONLOAN_FUZZ_COMPILER OR DEFINED ENV{ONLOAN_REQUIRE_PEERS}))
  add_test(NAME build_fuzz_dlpack COMMAND_EXPAND_LISTS
           COMMAND ${ONLOAN_FUZZ_COMPILER} -std=c11 -D_GNU_SOURCE -O1 -g
                   -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
                   "-I$<JOIN:$<TARGET_PROPERTY:fuzz_dlpack_checked,INCLUDE_DIRECTORIES>,;-I>"
                   ${CMAKE_CURRENT_SOURCE_DIR}/fuzz_dlpack.c ${instrumented}
                   $<TARGET_FILE:onloan> -o fuzz_dlpack)
  add_test(NAME fuzz_dlpack COMMAND ./fuzz_dlpack -seed=1 -runs=200000 -max_len=1200)
  set_tests_properties(build_fuzz_dlpack PROPERTIES FIXTURES_SETUP fuzzer)
  set_tests_properties(fuzz_dlpack PROPERTIES FIXTURES_REQUIRED fuzzer TIMEOUT 600)
endif()
