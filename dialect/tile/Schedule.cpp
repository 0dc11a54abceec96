#include "dialect/tile/Ops.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;
using namespace tilefuse::tile;

ArrayRef<Schedule::FieldInfo> Schedule::fields() {
  static constexpr FieldInfo table[] = {
      {"rows", &Schedule::rows, 1, 4096},
      {"columns", &Schedule::columns, 1, 1 << 20},
      {"depth", &Schedule::depth, 16, 1024},
      {"vector", &Schedule::vector, 1, 64},
      {"warps", &Schedule::warps, 1, 32},
      {"row_threads", &Schedule::rowThreads, 1, 1024},
      {"cluster", &Schedule::cluster, 1, 8},
      {"split_k", &Schedule::splitK, 1, 256, "splits"},
      {"resident", &Schedule::resident, 1, 32},
      {"stages", &Schedule::stages, 0, 8},
      {"overlap", &Schedule::overlap, 0, 1},
      {"rotate", &Schedule::rotate, 0, 1},
      {"ping_pong", &Schedule::pingPong, 0, 1, "turns"},
      {"persistent", &Schedule::persistent, 0, 1},
      {"work_queue", &Schedule::workQueue, 0, 1},
      {"tma_store", &Schedule::tmaStore, 0, 1, "bulk_store"},
      {"parts", &Schedule::parts, 0, 65536},
      {"synchronous", &Schedule::synchronous, 0, 1},
      {"copy", &Schedule::copy, Schedule::ThroughRegisters, Schedule::Tma},
      {"register_operands", &Schedule::registerOperands, 0, 2, "held"},
      {"l2_share", &Schedule::l2Share, 0, 64, "section"},
      {"dependent_launch", &Schedule::dependentLaunch, 0, 1, "early"},
      {"prologue", &Schedule::prologue, 0, 1},
      {"epilogue", &Schedule::epilogue, 0, 1},
      {"prefetch", &Schedule::prefetch, 0, 4},
      {"five_matmuls", &Schedule::fiveMatmuls, 0, 1},
      {"small_tiles", &Schedule::smallTiles, 0, 1},
      {"decoding", &Schedule::decoding, 0, 1},
      {"fp8_matmuls", &Schedule::fp8Matmuls, 0, 2},
      {"bf16x6", &Schedule::bf16x6, 0, 1},
  };
  return table;
}

llvm::hash_code tilefuse::tile::hash_value(const Schedule &schedule) {
  llvm::hash_code hash(0);
  for (const Schedule::FieldInfo &field : Schedule::fields())
    hash = llvm::hash_combine(hash, schedule.*field.member);
  return hash;
}

Attribute ScheduleAttr::parse(AsmParser &parser, Type) {
  Schedule schedule;
  auto parseField = [&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    StringRef name;
    int64_t value = 0;
    if (parser.parseKeyword(&name) || parser.parseEqual() ||
        parser.parseInteger(value))
      return failure();
    for (const Schedule::FieldInfo &field : Schedule::fields()) {
      if (field.name != name)
        continue;
      if (value < field.lowest || value > field.highest)
        return parser.emitError(loc) << "'" << name << "' must be from "
                                     << field.lowest << " to " << field.highest;
      schedule.*field.member = value;
      return success();
    }
    return parser.emitError(loc) << "a schedule has no field '" << name << "'";
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseField))
    return {};
  return get(parser.getContext(), schedule);
}

void ScheduleAttr::print(AsmPrinter &printer) const {
  llvm::ListSeparator comma;
  Schedule schedule = getValue();
  printer << '<';
  for (const Schedule::FieldInfo &field : Schedule::fields())
    if (Schedule::Field value = schedule.*field.member)
      printer << StringRef(comma) << field.name << " = " << *value;
  printer << '>';
}
