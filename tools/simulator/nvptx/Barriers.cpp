// Named barriers, the cluster's barrier, fences, and setmaxnreg.
#include "tools/simulator/nvptx/Nvptx.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace tilefuse::simulator::nvptx {
namespace {

bool arriveAtBarrier(Wave &wave, Barrier &barrier,
                     std::optional<unsigned> threads) {
  if (!wave.isConverged())
    return wave.fail("only some lanes of the wave reach this barrier");
  if (barrier.holds(wave))
    return wave.fail("the wave arrives twice in one round of a barrier");
  barrier.arrive(wave, threads);
  return true;
}

bool decodeNamedBarrier(Statement &statement) {
  Decoder &decoder = statement.decoder;
  const Register name = statement.readOne(0);
  const Register count =
      statement.size() > 1 ? statement.readOne(1) : decoder.constant(0);
  decoder.act({}, {name, count}, [](Wave &wave, Operands operands) {
    const uint32_t number = operands.input(0)[wave.firstLane()];
    const uint32_t threads = operands.input(1)[wave.firstLane()];
    if (number >= Workgroup::barrierCount || threads % wave.size)
      return wave.fail(
          formatv("there is no barrier {0} for {1} threads", number, threads));
    wave.release();
    return arriveAtBarrier(wave, wave.group.barriers[number],
                           threads ? std::optional(threads) : std::nullopt);
  });
  decoder.pause();
  return statement.has("arrive") ||
         decoder.act({}, name, [](Wave &wave, Operands operands) {
           const uint32_t number = operands.input(0)[wave.firstLane()];
           return wave.group.barriers[number].pass(wave) ||
                  wave.waitFor("barrier", number);
         });
}

bool fenceProxy(Wave &wave, Operands) {
  const uint32_t fenced =
      State::of(wave).getActor(wave.cluster.waves.front(), Actor::FencedWave);
  wave.release();
  for (uint32_t actor = fenced; actor--;)
    wave.clock.advance({fenced + actor, wave.clock[actor]});
  return true;
}

/// A wave that wants more registers waits until others have given them up.
bool decodeRegisterCount(Statement &statement) {
  constexpr uint32_t step = 8, least = 24, most = 256, all = 65536;
  const Function &kernel = *statement.call.getFunction();
  const uint64_t threads =
      kernel.getFnAttributeAsParsedInteger("nvvm.maxntid") *
      kernel.getFnAttributeAsParsedInteger("nvvm.minctasm");
  const uint32_t wanted = statement.immediate(0);
  if (!threads || wanted % step || wanted < least || wanted > most)
    return false;
  const uint32_t initial =
      std::min<uint32_t>(alignDown(all / threads, step), most);
  const bool grows = statement.has("inc");
  return statement.decoder.act({}, {}, [=](Wave &wave, Operands) {
    State &state = State::of(wave);
    uint32_t &spare = state[wave.group].spareRegisters;
    const uint32_t held =
        state[wave].registers ? state[wave].registers : initial;
    if (grows ? wanted < held : wanted > held)
      return wave.fail(formatv("setmaxnreg cannot go from {0} registers to {1}",
                               held, wanted));
    if (spare + held < wanted)
      return wave.waitFor("a register count of", wanted);
    spare += held - wanted;
    state[wave].registers = wanted;
    return true;
  });
}

} // namespace

bool decodeBarrier(Statement &statement) {
  Decoder &decoder = statement.decoder;
  if (statement.guard != decoder.constant(1))
    return false;
  // The lanes of a wave are always in step here.
  if (statement.is("bar.warp.sync"))
    return true;
  if (statement.is("bar.sync") || statement.is("bar.arrive"))
    return decodeNamedBarrier(statement);
  if (statement.is("barrier.cluster.arrive")) {
    const bool releases = !statement.has("relaxed");
    decoder.act({}, {}, [=](Wave &wave, Operands) {
      if (releases)
        wave.release();
      return arriveAtBarrier(wave, wave.cluster.barrier, std::nullopt);
    });
    decoder.pause();
    return true;
  }
  if (statement.is("barrier.cluster.wait"))
    return decoder.act({}, {}, [](Wave &wave, Operands) {
      return wave.cluster.barrier.pass(wave) ||
             wave.waitFor("cluster barrier", 0);
    });
  if (statement.is("fence.proxy.async"))
    return decoder.act({}, {}, fenceProxy);
  if (statement.is("fence.mbarrier_init"))
    return decoder.act({}, {}, [](Wave &wave, Operands) {
      wave.release();
      return true;
    });
  // Dependent launch does nothing here: kernels run one after the other.
  if (statement.is("griddepcontrol"))
    return true;
  return statement.is("setmaxnreg") && decodeRegisterCount(statement);
}

} // namespace tilefuse::simulator::nvptx
