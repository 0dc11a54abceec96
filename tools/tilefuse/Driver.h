// The driver's entry point in libtilefuse. It is not part of the C API.

#ifndef TILEFUSE_TOOLS_TILEFUSE_DRIVER_H
#define TILEFUSE_TOOLS_TILEFUSE_DRIVER_H

/// Returns the exit status: 0, 1 for a failure, or 2 for a wrong command line.
extern "C" __attribute__((visibility("default"))) int
tilefuse_driver_main(int argc, char **argv);

#endif
