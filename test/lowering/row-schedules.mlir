// The tiles and threads that row kernels get on each target.
// DEFINE: %{lower} = tilefuse-opt --fuse-decompose --fuse-simplify --fuse-to-tile
// RUN: sed s/TARGET/sm_90a/ %s | %{lower} | FileCheck %s --check-prefixes=ALL,GPU,HOPPER --implicit-check-not=scf.for
// RUN: sed s/TARGET/gfx942/ %s | %{lower} | FileCheck %s --check-prefixes=ALL,GPU,AMD --implicit-check-not=scf.for
// RUN: sed s/TARGET/host/ %s | %{lower} | FileCheck %s --check-prefixes=ALL,HOST --implicit-check-not=scf.for
// RUN: sed 's/TARGET/sm_90a/; s/rows = 4/rows = 4096/' %s | not %{lower} 2>&1 | FileCheck %s --check-prefix=HUGE

// HUGE: error: the schedule gives each thread {{[0-9]+}} elements of a row kernel's tile, but sm_90a allows 96

module attributes {tile.target = "TARGET"} {

// Several short rows share a warp.
// ALL-LABEL: func @narrow
// HOPPER: <rows = 32, columns = 128, vector = 8, warps = 8, row_threads = 8, cluster = 1, prefetch = 4>
// AMD: <rows = 32, columns = 128, vector = 8, warps = 4, row_threads = 8, cluster = 1>
// HOST: <rows = 2, columns = 128>
func.func @narrow(%x: tensor<?x128xbf16>) -> tensor<?x128xbf16> {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x128xbf16>
  return %y : tensor<?x128xbf16>
}

// A budget of registers makes ptxas issue many loads together, but a sine would spill.
// ALL-LABEL: func @many_loads
// HOPPER: row_threads = 8, cluster = 1, resident = 4>
// AMD: row_threads = 8, cluster = 1>
func.func @many_loads(%a: tensor<?x128xbf16>, %b: tensor<?x128xbf16>, %c: tensor<?x128xbf16>) -> tensor<?x128xbf16> {
  %product = arith.mulf %a, %b : tensor<?x128xbf16>
  %y = arith.addf %product, %c : tensor<?x128xbf16>
  return %y : tensor<?x128xbf16>
}

// ALL-LABEL: func @many_loads_and_a_sine
// GPU: row_threads = 8, cluster = 1>
func.func @many_loads_and_a_sine(%a: tensor<?x128xbf16>, %b: tensor<?x128xbf16>, %c: tensor<?x128xbf16>) -> tensor<?x128xbf16> {
  %product = arith.mulf %a, %b : tensor<?x128xbf16>
  %sine = math.sin %c : tensor<?x128xbf16>
  %y = arith.addf %product, %sine : tensor<?x128xbf16>
  return %y : tensor<?x128xbf16>
}

// Pairs make up rows, and a CPU's vectors run across them.
// ALL-LABEL: func @pairs
// GPU: tile.store {{.*}} : tensor<{{[0-9]+}}x64x2xf32>
// HOST: tile.store {{.*}} : tensor<{{[0-9]+}}x2x64xf32>
func.func @pairs(%x: tensor<?x64x2xf32>) -> tensor<?x64x2xf32> {
  %y = arith.negf %x : tensor<?x64x2xf32>
  return %y : tensor<?x64x2xf32>
}

// Few rows make a shorter tile, but as many threads share a row.
// ALL-LABEL: func @few_rows
// HOPPER: <rows = 4, columns = 128, vector = 8, warps = 1, row_threads = 8, cluster = 1
func.func @few_rows(%x: tensor<3x128xbf16>) -> tensor<3x128xbf16> {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<3x128xbf16>
  return %y : tensor<3x128xbf16>
}

// Padding is masked out of the reduction.
// ALL-LABEL: func @padded
// GPU: columns = 1024, vector = 1,
// GPU: arith.cmpi slt
// GPU: arith.select
// HOST: columns = 1023>
// HOST-NOT: arith.select
// ALL: tile.reduce max
func.func @padded(%x: tensor<?x1023xf32>) -> tensor<?xf32> {
  %y = fuse.reduce max %x over [1] : tensor<?x1023xf32> -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// On a GPU only a cluster holds this row. Without one, it is read twice.
// ALL-LABEL: func @wide
// HOPPER: columns = 65536, {{.*}} cluster = {{[248]}},
// AMD: scf.for
// ALL: tile.reduce sum
// AMD: scf.for
// ALL: tile.store
func.func @wide(%x: tensor<?x65536xbf16>) -> tensor<?x65536xbf16> {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x65536xbf16>
  return %y : tensor<?x65536xbf16>
}

// ALL-LABEL: func @widest
// ALL: scf.for {{.*}} iter_args
// ALL: tile.reduce sum
// ALL: scf.for
func.func @widest(%x: tensor<?x1048576xf32>) -> tensor<?x1048576xf32> {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x1048576xf32>
  return %y : tensor<?x1048576xf32>
}

// ALL-LABEL: func @overridden
// GPU: <rows = 4, columns = 512, vector = 2, warps = 2, row_threads = 32, cluster = 1>
// HOST: <rows = 4, columns = 512>
// ALL-COUNT-2: scf.for
func.func @overridden(%x: tensor<?x4096xbf16>) -> tensor<?x4096xbf16> attributes {
    tile.schedule = #tile.schedule<rows = 4, columns = 512, vector = 2, warps = 2, row_threads = 32>} {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x4096xbf16>
  return %y : tensor<?x4096xbf16>
}

}
