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

bool nextStartsEarly(mlir::Operation *op) {
  while ((op = op->getNextNode()))
    if (auto next = dyn_cast<tile::KernelOp>(op))
      return next.startsEarly();
  return false;
}

class NvptxVendor final : public Vendor {
public:
  using Vendor::Vendor;

  void markKernel(Function &function, tile::KernelOp kernel) override {
    tile::Schedule schedule = kernel.getSchedule().getValue();
    computingThreads =
        schedule.warps.value_or(1) * tile::Chip::of(kernel).waveSize;
    usesAsyncProxy =
        tile::Chip::of(kernel).hasBulkCopy && schedule.synchronous != 1;
    function.setCallingConv(CallingConv::PTX_Kernel);
    function.addFnAttr("nvvm.maxntid", std::to_string(kernel.getThreads()));
    // Without a bound on the registers at entry, ptxas ignores setmaxnreg.
    if (schedule.resident || tile::contains<tile::RolesOp>(kernel))
      function.addFnAttr("nvvm.minctasm",
                         std::to_string(schedule.resident.value_or(1)));
    if (kernel.getCluster() > 1)
      function.addFnAttr("nvvm.cluster_dim",
                         std::to_string(kernel.getCluster()) + ",1,1");
    for (Argument &parameter : function.args()) {
      if (parameter.getType() != builder.getPtrTy())
        continue;
      // A tensor map, which TMA reads where it lies among the parameters.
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
  Registers load(Value *pointer, int64_t bytes, Value *wanted,
                 Thread &) override {
    InlinePtx load(builder);
    std::string words =
        load.updates(Registers(divideCeil(bytes, 4), builder.getInt32(0)));
    std::string guard = load.inputs(wanted);
    return load.emit("@" + guard + " ld.global" + accessSuffix(bytes) + " {" +
                     words + "}, [" + load.inputs(pointer) + "];");
  }

  void store(ArrayRef<Value *> words, Value *pointer, int64_t bytes,
             Value *wanted, Thread &) override {
    InlinePtx store(builder);
    store.inputs({wanted, pointer});
    store.emit("@$0 st.global" + accessSuffix(bytes) + " [$1], {" +
               store.inputs(words) + "};");
  }

  Registers multiply(const tile::MatrixInstruction &, Type *element, Words left,
                     Words right, Words sums) override {
    return emitMmaSync(builder, element, left, right, sums);
  }

  Registers loadBlocks(Value *pointer, bool transposed) override {
    return emitLdmatrix(builder, pointer, transposed);
  }

  void startCopy(Value *target, Value *source, Value *wanted) override {
    Value *bytes =
        builder.CreateSelect(wanted, builder.getInt32(16), builder.getInt32(0));
    builder.CreateIntrinsic(Intrinsic::nvvm_cp_async_cg_shared_global_16_s,
                            {target, source, bytes});
  }

  void finishCopies() override {
    builder.CreateIntrinsic(Intrinsic::nvvm_cp_async_wait_all, {});
  }

  void begin(Thread &thread) override {
    if (tile::contains<tile::MatmulStartOp>(thread.kernel))
      team = teamIndex(thread);
    for (mlir::Value capture : thread.kernel.getCaptures())
      if (isa<tile::DescriptorType>(capture.getType()))
        emitPtx(builder, "@$0 prefetch.tensormap [$1];",
                {builder.CreateIsNull(thread.index), thread.scalar(capture)});
    if (nextStartsEarly(thread.kernel))
      emitPtx(builder, "griddepcontrol.launch_dependents;");
  }

  void end(Thread &thread) override {
    if (tile::contains<tile::SendOp>(thread.kernel))
      finishSends(thread);
    // Later work waits only for this kernel, which so must not end first.
    if (thread.kernel.startsEarly())
      emitPtx(builder, "griddepcontrol.wait;");
  }

  void publishShared() override {
    if (usesAsyncProxy)
      emitPtx(builder, "fence.proxy.async.shared::cta;");
  }

  void openMailbox(Value *mailbox) override {
    emitPtx(builder, "mbarrier.init.shared::cta.b64 [$0], 1;", mailbox);
  }

  void arriveAtCluster() override {
    emitPtx(builder, "fence.mbarrier_init.release.cluster;");
    emitPtx(builder, "barrier.cluster.arrive.relaxed.aligned;");
  }

  void waitForCluster() override {
    emitPtx(builder, "barrier.cluster.wait.aligned;");
  }

  void post(Value *word, Value *address, Value *mailbox,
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
            {remote(address), word, remote(mailbox)});
  }

  void expect(Value *mailbox, int64_t bytes) override {
    emitPtx(builder, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
            {mailbox, builder.getInt32(bytes)});
  }

  void await(Value *mailbox, Value *parity) override {
    awaitPhase(builder, mailbox, parity);
  }

  std::optional<mlir::LogicalResult> emit(mlir::Operation *op,
                                          Thread &t) override {
    std::optional<mlir::LogicalResult> result = mlir::success();
    TypeSwitch<mlir::Operation *>(op)
        .Case([&](tile::RolesOp roles) { result = emitRoles(t, roles, team); })
        .Case([&](tile::TakeTurnOp) { emitTakeTurn(t, team); })
        .Case([&](tile::PassTurnOp) { emitPassTurn(t, team); })
        .Case([&](tile::MatmulStartOp start) {
          result = emitMatmulStart(t, start, team);
        })
        .Case([&](tile::MatmulWaitOp wait) { emitMatmulWait(t, wait); })
        .Case([&](tile::ChannelOp channel) { emitChannel(t, channel); })
        .Case([&](tile::FillOp fill) { emitFill(t, fill); })
        .Case([&](tile::AcquireOp acquire) { emitAcquire(t, acquire); })
        .Case([&](tile::ReleaseOp release) { emitRelease(t, release); })
        .Case([&](tile::SendOp send) { emitSend(t, send); })
        .Default([&](mlir::Operation *) { result = std::nullopt; });
    return result;
  }

private:
  Value *allLanes() { return Constant::getAllOnesValue(builder.getInt32Ty()); }

  int64_t computingThreads = 0;
  /// Whether wgmma or TMA may read shared memory.
  bool usesAsyncProxy = false;
  Value *team = nullptr;
};

} // namespace

std::unique_ptr<Vendor> tilefuse::createNvptxVendor(IRBuilder<> &builder) {
  return std::make_unique<NvptxVendor>(builder);
}
