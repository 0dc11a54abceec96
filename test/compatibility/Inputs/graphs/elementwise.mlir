!f = tensor<16xf32>
!i = tensor<16xi32>
!b = tensor<16xi1>

func.func @floats(%a: !f, %b: !f, %m: !i, %n: !i)
    -> (!f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f,
        !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f)
        {
  %addf = arith.addf %a, %b : !f
  %subf = arith.subf %a, %b : !f
  %mulf = arith.mulf %a, %b : !f
  %divf = arith.divf %a, %b : !f
  %remf = arith.remf %a, %b : !f
  %negf = arith.negf %a : !f
  %maximumf = arith.maximumf %a, %b : !f
  %minimumf = arith.minimumf %a, %b : !f
  %maxnumf = arith.maxnumf %a, %b : !f
  %minnumf = arith.minnumf %a, %b : !f
  %absf = math.absf %a : !f
  %copysign = math.copysign %a, %b : !f
  %clampf = math.clampf %a to [%minnumf, %maxnumf] : !f
  %fma = math.fma %a, %b, %a : !f
  %floor = math.floor %a : !f
  %ceil = math.ceil %a : !f
  %trunc = math.trunc %a : !f
  %round = math.round %a : !f
  %roundeven = math.roundeven %a : !f
  %sqrt = math.sqrt %a : !f
  %rsqrt = math.rsqrt %a : !f
  %cbrt = math.cbrt %a : !f
  %powf = math.powf %a, %b : !f
  %fpowi = math.fpowi %a, %m : !f, !i
  %exp = math.exp %a : !f
  %exp2 = math.exp2 %a : !f
  %expm1 = math.expm1 %a : !f
  %log = math.log %a : !f
  %log2 = math.log2 %a : !f
  %log10 = math.log10 %a : !f
  %log1p = math.log1p %a : !f
  %sin = math.sin %a : !f
  %cos = math.cos %a : !f
  %tan = math.tan %a : !f
  %asin = math.asin %a : !f
  %acos = math.acos %a : !f
  %atan = math.atan %a : !f
  %atan2 = math.atan2 %a, %b : !f
  %sinh = math.sinh %a : !f
  %cosh = math.cosh %a : !f
  %tanh = math.tanh %a : !f
  %asinh = math.asinh %a : !f
  %acosh = math.acosh %a : !f
  %atanh = math.atanh %a : !f
  %erf = math.erf %a : !f
  %erfc = math.erfc %a : !f
  return %addf, %subf, %mulf, %divf, %remf, %negf, %maximumf, %minimumf, %maxnumf, %minnumf, %absf,
      %copysign, %clampf, %fma, %floor, %ceil, %trunc, %round, %roundeven, %sqrt, %rsqrt, %cbrt,
      %powf, %fpowi, %exp, %exp2, %expm1, %log, %log2, %log10, %log1p, %sin, %cos, %tan, %asin,
      %acos, %atan, %atan2, %sinh, %cosh, %tanh, %asinh, %acosh, %atanh, %erf, %erfc : !f, !f, !f,
      !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f,
      !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f
}

func.func @integers(%a: !f, %b: !f, %m: !i, %n: !i)
    -> (!i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i,
        !i, !i) {
  %addi = arith.addi %m, %n : !i
  %subi = arith.subi %m, %n : !i
  %muli = arith.muli %m, %n : !i
  %divsi = arith.divsi %m, %n : !i
  %divui = arith.divui %m, %n : !i
  %floordivsi = arith.floordivsi %m, %n : !i
  %ceildivsi = arith.ceildivsi %m, %n : !i
  %ceildivui = arith.ceildivui %m, %n : !i
  %remsi = arith.remsi %m, %n : !i
  %remui = arith.remui %m, %n : !i
  %maxsi = arith.maxsi %m, %n : !i
  %minsi = arith.minsi %m, %n : !i
  %maxui = arith.maxui %m, %n : !i
  %minui = arith.minui %m, %n : !i
  %absi = math.absi %m : !i
  %ipowi = math.ipowi %m, %n : !i
  %andi = arith.andi %m, %n : !i
  %ori = arith.ori %m, %n : !i
  %xori = arith.xori %m, %n : !i
  %shli = arith.shli %m, %n : !i
  %shrsi = arith.shrsi %m, %n : !i
  %shrui = arith.shrui %m, %n : !i
  %ctlz = math.ctlz %m : !i
  %cttz = math.cttz %m : !i
  %ctpop = math.ctpop %m : !i
  return %addi, %subi, %muli, %divsi, %divui, %floordivsi, %ceildivsi, %ceildivui, %remsi, %remui,
      %maxsi, %minsi, %maxui, %minui, %absi, %ipowi, %andi, %ori, %xori, %shli, %shrsi, %shrui,
      %ctlz, %cttz, %ctpop : !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i, !i,
      !i, !i, !i, !i, !i, !i, !i
}

func.func @tests_and_casts(%a: !f, %b: !f, %m: !i, %n: !i)
    -> (!b, !b, !i, !b, !b, !b, !b, tensor<16xf64>, tensor<16xbf16>, tensor<16xi64>, tensor<16xi64>,
        tensor<16xi8>, !f, !f, !i, !i, !i) {
  %cmpf = arith.cmpf olt, %a, %b : !f
  %cmpi = arith.cmpi sge, %m, %n : !i
  %select = arith.select %cmpf, %m, %n : !b, !i
  %isnan = math.isnan %a : !f
  %isinf = math.isinf %a : !f
  %isfinite = math.isfinite %a : !f
  %isnormal = math.isnormal %a : !f
  %extf = arith.extf %a : !f to tensor<16xf64>
  %truncf = arith.truncf %a : !f to tensor<16xbf16>
  %extsi = arith.extsi %m : !i to tensor<16xi64>
  %extui = arith.extui %m : !i to tensor<16xi64>
  %trunci = arith.trunci %m : !i to tensor<16xi8>
  %sitofp = arith.sitofp %m : !i to !f
  %uitofp = arith.uitofp %m : !i to !f
  %fptosi = arith.fptosi %a : !f to !i
  %fptoui = arith.fptoui %a : !f to !i
  %bitcast = arith.bitcast %a : !f to !i
  return %cmpf, %cmpi, %select, %isnan, %isinf, %isfinite, %isnormal, %extf, %truncf, %extsi,
      %extui, %trunci, %sitofp, %uitofp, %fptosi, %fptoui, %bitcast : !b, !b, !i, !b, !b, !b, !b,
      tensor<16xf64>, tensor<16xbf16>, tensor<16xi64>, tensor<16xi64>, tensor<16xi8>, !f, !f, !i,
      !i, !i
}
