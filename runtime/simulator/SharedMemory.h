// A workgroup's shared memory (AMD's LDS), and the history of each of its
// bytes.
//
// A history is the last write and the reads since, as a linked list. Bytes with
// the same history share it, so most accesses only replace one number by
// another.
#ifndef TILEFUSE_RUNTIME_SIMULATOR_SHAREDMEMORY_H
#define TILEFUSE_RUNTIME_SIMULATOR_SHAREDMEMORY_H

#include "runtime/simulator/Clock.h"

#include <cstddef>
#include <optional>
#include <string>

namespace tilefuse::simulator {

class Wave;

/// What one instruction of one wave does to shared memory.
struct SharedAccess {
  Wave &wave;
  bool writes;
  /// The wave's own, unless the access goes on after the instruction.
  Epoch epoch;
  /// Writes by this many first actors are visible only after a fence, whose
  /// progress the next as many actors show.
  uint32_t fencedActors = 0;
};

class SharedMemory {
public:
  /// Leaves all bytes unwritten.
  void reset(size_t size);

  /// Starts an access, which lasts until the next one starts.
  void begin(const SharedAccess &access);
  /// Adds bytes to the access. Null after failing its wave.
  std::byte *touch(unsigned lane, uint32_t address, uint32_t count,
                   uint32_t alignment) {
    if (address & (alignment - 1) || uint64_t{address} + count > bytes.size())
      return refuse(lane, address, count, alignment);
    uint32_t *histories = &historyOf[address];
    constexpr uint32_t common = 16;
    if (count == common && replaceAll<common>(histories))
      return &bytes[address];
    return touchEach(lane, address, count);
  }
  /// Like touch, and then copies. Lanes may only overlap if they agree.
  bool write(unsigned lane, uint32_t address, const void *data, uint32_t count,
             uint32_t alignment);

private:
  struct Event {
    Epoch epoch;
    uint32_t source = 0;
    /// The write at the end of this list, and the next event towards it.
    uint32_t write = 0, earlier = 0;
    /// The last read that followed this event.
    uint32_t followedBy = 0;
  };

  template <uint32_t count>
  bool replaceAll(uint32_t *histories) const {
    uint32_t difference = 0;
    for (uint32_t i = 0; i < count; ++i)
      difference |= histories[i] ^ lastBefore;
    if (!difference)
      std::fill_n(histories, count, lastAfter);
    return !difference;
  }

  std::byte *touchEach(unsigned lane, uint32_t address, uint32_t count);
  std::byte *refuse(unsigned lane, uint32_t address, uint32_t count,
                    uint32_t alignment) const;
  /// The history of a byte after the access, or zero after failing.
  uint32_t extend(uint32_t history, unsigned lane, uint32_t address);
  uint32_t race(const Event &event, bool wrote, unsigned lane,
                uint32_t address) const;

  std::vector<std::byte> bytes;
  /// Positions in `events`, where zero stands for an unwritten byte.
  std::vector<uint32_t> historyOf;
  std::vector<Event> events;

  std::optional<SharedAccess> access;
  /// The event of an access that writes.
  uint32_t written = 0;
  /// The change of history that this access made last.
  uint32_t lastBefore = 0, lastAfter = 0;
};

} // namespace tilefuse::simulator

#endif // TILEFUSE_RUNTIME_SIMULATOR_SHAREDMEMORY_H
