// The CPU.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_HOSTDEVICE_H
#define TILEFUSE_RUNTIME_LAUNCHER_HOSTDEVICE_H

#include "runtime/launcher/Device.h"

namespace tilefuse::runtime {

Device &getHostDevice();

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_LAUNCHER_HOSTDEVICE_H
