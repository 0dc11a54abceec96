// The ids, accesses, lane exchanges and barriers of NVIDIA's GPUs.

#include "codegen/nvptx/Ampere.h"
#include "codegen/nvptx/Hopper.h"
#include "codegen/nvptx/InlinePtx.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::nvptx;

namespace {

std::string accessSuffix(int64_t bytes) {
  return bytes > 4 ? ".v" + std::to_string(bytes / 4) + ".u32"
                   : ".u" + std::to_string(8 * bytes);
}

bool nextIsDependentLaunch(mlir::Operation *op) {
  while ((op = op->getNextNode()))
    if (auto next = dyn_cast<tile::KernelOp>(op))
      return next.isDependentLaunch();
  return false;
}

class NvptxVendor final : public Vendor {
public:
  using Vendor::Vendor;

  void markKernel(Function &function, tile::KernelOp kernel) override {
    tile::Schedule schedule = kernel.getSchedule().getValue();
    computingThreads =
        schedule.warps.value_or(1) * tile::Chip::of(kernel).waveSize;
    usesAsyncProxy = tile::Chip::of(kernel).hasTma && schedule.synchronous != 1;
    function.setCallingConv(CallingConv::PTX_Kernel);
    function.addFnAttr("nvvm.maxntid", std::to_string(kernel.getThreads()));
    // Without a bound on the registers at entry, ptxas ignores setmaxnreg.
    if (schedule.resident || tile::contains<tile::WarpSpecializeOp>(kernel))
      function.addFnAttr("nvvm.minctasm",
                         std::to_string(schedule.resident.value_or(1)));
    if (kernel.getCluster() > 1)
      function.addFnAttr("nvvm.cluster_dim",
                         std::to_string(kernel.getCluster()) + ",1,1");
    for (Argument &parameter : function.args()) {
      if (parameter.getType() != builder.getPtrTy())
        continue;
      // A TMA descriptor (tensor map), which TMA reads in parameter space.
      AttrBuilder map(function.getContext());
      map.addByValAttr(ArrayType::get(builder.getInt8Ty(), 128));
      map.addAlignmentAttr(64).addAttribute("nvvm.grid_constant");
      parameter.addAttrs(map);
    }
  }

  Value *threadIndex() override {
    return builder.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_tid_x, {});
  }

  Value *groupIndex() override {
    return builder.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {});
  }

  Value *shuffleXor(Value *word, unsigned mask) override {
    return builder.CreateIntrinsic(
        Intrinsic::nvvm_shfl_sync_bfly_i32,
        {allLanes(), word, builder.getInt32(mask), builder.getInt32(31)});
  }

  Value *ballot(Value *condition) override {
    return builder.CreateIntrinsic(Intrinsic::nvvm_vote_ballot_sync,
                                   {allLanes(), condition});
  }

  void barrier() override {
    emitPtx(builder, "bar.sync $0, $1;",
            {builder.getInt32(ComputingThreads),
             builder.getInt32(computingThreads)});
  }

  void warpgroupBarrier(Thread &t) override {
    int64_t threads = t.chip.warpgroupMma->warps * t.chip.waveSize;
    if (FirstWarpgroup + computingThreads / threads > NamedBarrierCount)
      return barrier();
    emitPtx(
        builder, "bar.sync $0, $1;",
        {builder.CreateAdd(warpgroup, t.i32(FirstWarpgroup)), t.i32(threads)});
  }

  Value *pin(Value *word) override {
    InlinePtx nothing(builder);
    nothing.updates(word);
    return nothing.emit("").front();
  }

  Value *uniform(Value *word) override {
    return builder.CreateIntrinsic(
        Intrinsic::nvvm_shfl_sync_idx_i32,
        {allLanes(), word, builder.getInt32(0), builder.getInt32(31)});
  }

  /// LLVM would store the low word straight from the wide register, and if that
  /// holds an f64, ptxas 13.0 stores its value as an integer instead.
  Registers split(Value *wide) override {
    InlinePtx move(builder);
    move.results(builder.getInt32Ty(), 2);
    move.inputs(wide);
    return move.emit("mov.b64 {$0, $1}, $2;");
  }

  /// Predicated rather than branched around, so that a thread's loads are all
  /// in flight before the first is used. Not `.nc`: ptxas moves such loads past
  /// barriers to their first use, where their latency shows.
  Registers load(const Source &source, int64_t bytes, Thread &) override {
    InlinePtx load(builder);
    std::string words =
        load.updates(Registers(divideCeil(bytes, 4), builder.getInt32(0)));
    std::string guard = load.inputs(source.wanted);
    return load.emit("@" + guard + " ld.global" + accessSuffix(bytes) + " {" +
                     words + "}, [" + load.inputs(source.pointer) + "];");
  }

  void store(ArrayRef<Value *> words, Value *pointer, int64_t bytes,
             Value *wanted, Thread &) override {
    InlinePtx store(builder);
    store.inputs({wanted, pointer});
    store.emit("@$0 st.global" + accessSuffix(bytes) + " [$1], {" +
               store.inputs(words) + "};");
  }

  void addPair(Words words, Value *pointer, Value *wanted) override {
    emitPtx(builder, "@$0 red.global.add.v2.f32 [$1], {$2, $3};",
            {wanted, pointer, words[0], words[1]});
  }

  Registers emitMma(const tile::MmaInstruction &, Type *element, Words left,
                    Words right, Words sums) override {
    return emitMmaSync(builder, element, left, right, sums);
  }

  Registers loadBlocks(Value *pointer, bool transposed) override {
    return emitLdmatrix(builder, pointer, transposed);
  }

  /// A tile that wgmma also reads from registers has its layout.
  bool storeBlocks(Thread &t, mlir::Value tile, Value *buffer) override {
    if (none_of(tile.getUsers(), IsaPred<tile::MatmulStartOp>))
      return false;
    storeFragments(t, tile, buffer);
    return true;
  }

  void startAsyncCopy(Value *target, const Source &source, Thread &) override {
    Value *bytes = builder.CreateSelect(source.wanted, builder.getInt32(16),
                                        builder.getInt32(0));
    builder.CreateIntrinsic(Intrinsic::nvvm_cp_async_cg_shared_global_16_s,
                            {target, source.pointer, bytes});
  }

  void waitForAsyncCopies() override {
    builder.CreateIntrinsic(Intrinsic::nvvm_cp_async_wait_all, {});
  }

  void begin(Thread &thread) override {
    if (tile::contains<tile::MatmulStartOp>(thread.kernel))
      warpgroup = warpgroupIndex(thread);
    for (mlir::Value capture : thread.kernel.getCaptures())
      if (isa<tile::DescriptorType>(capture.getType()))
        emitPtx(builder, "@$0 prefetch.tensormap [$1];",
                {builder.CreateIsNull(thread.index), thread.scalar(capture)});
    if (nextIsDependentLaunch(thread.kernel))
      emitPtx(builder, "griddepcontrol.launch_dependents;");
  }

  void end(Thread &thread) override {
    if (tile::contains<tile::TmaStoreOp>(thread.kernel))
      finishTmaStores(thread);
    // Programmatic dependent launch: later work waits only for this kernel, so
    // it must not end before the one that it overlaps.
    if (thread.kernel.isDependentLaunch())
      emitPtx(builder, "griddepcontrol.wait;");
  }

  /// The writers fence. Fencing in the readers would shorten the waits of five
  /// matmuls, but gain nothing, since the card's power limits those.
  void publishShared() override {
    if (usesAsyncProxy)
      emitPtx(builder, "fence.proxy.async.shared::cta;");
  }

  void initMbarrier(Value *mbarrier) override {
    emitPtx(builder, "mbarrier.init.shared::cta.b64 [$0], 1;", mbarrier);
  }

  void arriveAtCluster() override {
    emitPtx(builder, "fence.mbarrier_init.release.cluster;");
    emitPtx(builder, "barrier.cluster.arrive.relaxed.aligned;");
  }

  void waitForCluster() override {
    emitPtx(builder, "barrier.cluster.wait.aligned;");
  }

  void storeRemote(Value *word, Value *address, Value *mbarrier,
                   Value *group) override {
    auto remote = [&](Value *local) {
      InlinePtx map(builder);
      map.results(builder.getInt32Ty(), 1);
      map.inputs({local, group});
      return map.emit("mapa.shared::cluster.u32 $0, $1, $2;").front();
    };
    emitPtx(builder,
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 "
            "[$0], $1, [$2];",
            {remote(address), word, remote(mbarrier)});
  }

  void expectBytes(Value *mbarrier, int64_t bytes) override {
    emitPtx(builder, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
            {mbarrier, builder.getInt32(bytes)});
  }

  void waitForMbarrier(Value *mbarrier, Value *parity) override {
    awaitPhase(builder, mbarrier, parity);
  }

  std::optional<mlir::LogicalResult> emit(mlir::Operation *op,
                                          Thread &t) override {
    std::optional<mlir::LogicalResult> result = mlir::success();
    TypeSwitch<mlir::Operation *>(op)
        .Case([&](tile::WarpSpecializeOp specialize) {
          result = emitWarpSpecialize(t, specialize, warpgroup);
        })
        .Case([&](tile::IsLeaderOp test) {
          t.set(test, {builder.CreateIsNull(warpgroup)});
        })
        .Case([&](tile::ShareOp share) { emitShare(t, share, warpgroup); })
        .Case([&](tile::PingPongWaitOp) { emitPingPongWait(t, warpgroup); })
        .Case([&](tile::PingPongArriveOp) { emitPingPongArrive(t, warpgroup); })
        .Case(
            [&](tile::SplitWaitOp wait) { emitSplitWait(t, wait, warpgroup); })
        .Case([&](tile::SplitArriveOp arrive) {
          emitSplitArrive(t, arrive, warpgroup);
        })
        .Case([&](tile::MatmulStartOp start) {
          result = emitMatmulStart(t, start, warpgroup);
        })
        .Case([&](tile::MatmulWaitOp wait) { emitMatmulWait(t, wait); })
        .Case([&](tile::PipelineOp pipeline) { emitPipeline(t, pipeline); })
        .Case([&](tile::TmaLoadOp tmaLoad) { emitTmaLoad(t, tmaLoad); })
        .Case([&](tile::ConsumerWaitOp wait) { emitConsumerWait(t, wait); })
        .Case([&](tile::ConsumerReleaseOp release) {
          emitConsumerRelease(t, release);
        })
        .Case([&](tile::TmaStoreOp tmaStore) { emitTmaStore(t, tmaStore); })
        .Case([&](tile::TicketOp ticket) { emitTicket(t, ticket); })
        .Case([&](tile::PrefetchOp prefetch) { emitPrefetch(t, prefetch); })
        .Case([&](tile::SendOp send) { emitSend(t, send); })
        .Case([&](tile::BulkReduceOp reduce) { emitBulkReduce(t, reduce); })
        .Default([&](mlir::Operation *) { result = std::nullopt; });
    return result;
  }

private:
  Value *allLanes() { return Constant::getAllOnesValue(builder.getInt32Ty()); }

  int64_t computingThreads = 0;
  /// Whether wgmma or TMA may read shared memory.
  bool usesAsyncProxy = false;
  Value *warpgroup = nullptr;
};

} // namespace

std::unique_ptr<Vendor> tilefuse::createNvptxVendor(IRBuilder<> &builder) {
  return std::make_unique<NvptxVendor>(builder);
}
