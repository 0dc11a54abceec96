// Only the launcher library links this file. It exports the whole C API, so
// that a program can be linked against either library.
#include "runtime/launcher/Module.h"

namespace tilefuse::runtime {

Result<std::unique_ptr<Module>>
compileModule(std::string_view /*source*/, const std::string & /*sourceName*/) {
  return fail(TILEFUSE_UNAVAILABLE,
              "libtilefuse_launcher has no compiler: link libtilefuse, or load "
              "a bundle made by `tilefuse compile --emit bundle`");
}

Result<Device *> getSimulatedDevice(const char * /*chip*/) {
  return fail(TILEFUSE_UNAVAILABLE, "TILEFUSE_SIMULATE is set, but "
                                    "libtilefuse_launcher has no simulator");
}

} // namespace tilefuse::runtime
