// The driver lives in libtilefuse, so that LLVM is on disk only once.

#include "tools/tilefuse/Driver.h"

int main(int argc, char **argv) { return tilefuse_driver_main(argc, argv); }
