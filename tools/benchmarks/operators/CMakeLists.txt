add_executable(bench_operators calls.c)
target_link_libraries(bench_operators PRIVATE onloan_ops)
