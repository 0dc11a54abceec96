// Runs single passes on IR files, for the lit tests.

#include "lowering/Pipeline.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  tilefuse::registerDialects(registry);
  tilefuse::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "tilefuse pass driver\n", registry));
}
