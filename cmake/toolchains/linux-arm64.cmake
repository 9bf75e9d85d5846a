# Debian's cross compiler for 64-bit Arm. CTest runs the programs under the qemu-user that
# tools/targets/arm.sh sets up.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR $ENV{ONLOAN_QEMU})
