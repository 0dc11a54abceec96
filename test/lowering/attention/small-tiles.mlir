// Short sequences and narrow windows take workgroups of one warpgroup.
// DEFINE: %{select} = tilefuse compile - --target sm_90a --report | FileCheck %s --check-prefix
// RUN: sed 's/SIZES/584x64/; s/WINDOW/100000/' %s | %{select} SMALL
// RUN: sed 's/SIZES/4096x64/; s/WINDOW/100000/' %s | %{select} USUAL
// RUN: sed 's/SIZES/150x128/; s/WINDOW/100000/' %s | %{select} SMALL
// RUN: sed 's/SIZES/2048x128/; s/WINDOW/100000/' %s | %{select} USUAL
// RUN: sed 's/SIZES/?x64/; s/WINDOW/128/' %s | %{select} SMALL
// RUN: sed 's/SIZES/?x256/; s/WINDOW/100000/' %s | %{select} USUAL
// SMALL: 1 kernel
// SMALL: rows = 64, {{.*}} resident = {{[23]}}, {{.*}} small_tiles = 1
// USUAL: 1 kernel
// USUAL-NOT: small_tiles

// Where only a launch can tell, there is a kernel for either case.
// RUN: sed 's/SIZES/?x64/; s/WINDOW/100000/' %s | %{select} BOTH
// BOTH: kernel f_k0{{$}}
// BOTH: rows = 192
// BOTH: kernel f_k0_small
// BOTH: rows = 64

// Wide heads have no small tiles, but their twin pads less too.
// RUN: sed 's/SIZES/?x160/; s/WINDOW/100000/' %s | %{select} WIDE
// Nor have heads whose rows TMA loads slowly.
// RUN: sed 's/SIZES/?x72/; s/WINDOW/100000/' %s | %{select} WIDE
// RUN: sed 's/SIZES/?x40/; s/WINDOW/100000/' %s | %{select} WIDE
// RUN: sed 's/SIZES/?x80/; s/WINDOW/100000/' %s | %{select} WIDE
// WIDE: kernel f_k0{{$}}
// WIDE: rows = 192
// WIDE: kernel f_k0_small
// WIDE: rows = 128

!heads = tensor<?x?xSIZESxbf16>
func.func @f(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %window = arith.constant WINDOW : i32
      %distance = arith.subi %query, %key : i32
      %is_past = arith.cmpi sle, %key, %query : i32
      %is_near = arith.cmpi slt, %distance, %window : i32
      %visible = arith.andi %is_past, %is_near : i1
      fuse.yield %visible : i1
    }
  return %out : !heads
}
