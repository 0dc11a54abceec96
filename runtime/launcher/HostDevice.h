// The CPU.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_HOSTDEVICE_H
#define TILEFUSE_RUNTIME_LAUNCHER_HOSTDEVICE_H

#include "runtime/launcher/Device.h"

namespace tilefuse {

Device &getHostDevice();

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_LAUNCHER_HOSTDEVICE_H
