// The PTX of attention kernels.
// DEFINE: %{ptx} = env TILEFUSE_PTXAS=none tilefuse compile %s --target sm_90a --emit asm

// All data moves by TMA. The scores come from two shared operands, and the
// probabilities stay in registers.
// RUN: %{ptx} --function half | FileCheck %s --check-prefix=HALF --implicit-check-not=ld.global --implicit-check-not=st.global
// HALF: .maxntid 384
// HALF: .minnctapersm 1
// HALF-DAG: setmaxnreg.dec.sync.aligned.u32 24;
// HALF-DAG: setmaxnreg.inc.sync.aligned.u32 240;
// HALF-DAG: cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier
// HALF-DAG: wgmma.mma_async.sync.aligned.m64n{{[0-9]+}}k16.f32.bf16.bf16 {{.*}}}, a, b,
// HALF-DAG: wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {{.*}}}, {%r{{.*}}}, b,
// HALF-DAG: ex2.approx.ftz.f32
// HALF-DAG: cp.async.bulk.tensor.4d.global.shared::cta
// The softmax starts while the second matmul still runs.
// HALF-DAG: wgmma.wait_group.sync.aligned 1;

// TMA cannot take arbitrary strides, but the tensor cores are still used.
// RUN: %{ptx} --function half --variant general | FileCheck %s --check-prefix=STRIDED --implicit-check-not=cp.async.bulk --implicit-check-not=setmaxnreg
// STRIDED: ld.global.u16
// STRIDED: wgmma.mma_async

// f32 keeps all its bits: each matmul is six in bf16, and never one in tf32.
// RUN: %{ptx} --function single | FileCheck %s --check-prefix=SINGLE --implicit-check-not=tf32
// SINGLE-COUNT-12: wgmma.commit_group
// SINGLE-NOT: wgmma.commit_group

// Asking for more registers than the workgroup was launched with would hang.
// Here each of 3 warpgroups starts with 80.
// RUN: %{ptx} --function two_resident | FileCheck %s --check-prefix=RESIDENT
// RESIDENT: .minnctapersm 2
// RESIDENT-DAG: setmaxnreg.dec.sync.aligned.u32 32;
// RESIDENT-DAG: setmaxnreg.inc.sync.aligned.u32 104;

// RUN: not %{ptx} --function too_wide 2>&1 | FileCheck %s --check-prefix=WIDE
// WIDE: error: the schedule has more columns than the 256 of an MMA instruction

!half = tensor<?x?x?x128xbf16>
!single = tensor<?x?x?x32xf32>
!narrow = tensor<?x?x?x32xf16>

func.func @half(%q: !half, %k: !half, %v: !half) -> !half {
  %out = fuse.attention %q, %k, %v : !half, !half, !half -> !half
  return %out : !half
}

func.func @single(%q: !single, %k: !single, %v: !single) -> !single {
  %out = fuse.attention %q, %k, %v : !single, !single, !single -> !single
  return %out : !single
}

func.func @two_resident(%x: !narrow) -> !narrow
    attributes {tile.schedule = #tile.schedule<rows = 128, columns = 32, resident = 2>} {
  %out = fuse.attention %x, %x, %x : !narrow, !narrow, !narrow -> !narrow
  return %out : !narrow
}

func.func @too_wide(%x: !narrow) -> !narrow
    attributes {tile.schedule = #tile.schedule<rows = 64, columns = 272, stages = 0>} {
  %out = fuse.attention %x, %x, %x : !narrow, !narrow, !narrow -> !narrow
  return %out : !narrow
}
