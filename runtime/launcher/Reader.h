// Reads the JSON that the compiler writes; docs/bundles.md has the schema.
// Every index in what comes back has been checked against what it indexes.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_READER_H
#define TILEFUSE_RUNTIME_LAUNCHER_READER_H

#include "runtime/launcher/Plan.h"
#include "runtime/launcher/Signature.h"
#include "runtime/launcher/Status.h"

namespace tilefuse::runtime {

Result<Interface> readInterface(std::string_view json);
Result<Plan> readPlan(std::string_view json, const Signature &signature);

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_LAUNCHER_READER_H
