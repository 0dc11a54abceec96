#include "runtime/simulator/SharedMemory.h"

#include "runtime/simulator/Wave.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using llvm::formatv;

namespace tilefuse::simulator {

void SharedMemory::reset(size_t size) {
  bytes.resize(size);
  historyOf.assign(size, 0);
  events.assign(1, {});
}

void SharedMemory::begin(const SharedAccess &next) {
  access.emplace(next);
  ++next.wave.cluster.counts.sharedAccesses;
  lastBefore = UINT32_MAX;
  written = next.writes ? events.size() : 0;
  if (next.writes)
    events.push_back({next.epoch, next.wave.source(), written});
}

std::byte *SharedMemory::refuse(unsigned lane, uint32_t address, uint32_t count,
                                uint32_t alignment) const {
  const char *kind = access->writes ? "write" : "read";
  if (address % alignment)
    access->wave.fail(lane, formatv("misaligned {0} of shared memory: address "
                                    "{1} is no multiple of {2}",
                                    kind, address, alignment));
  else
    access->wave.fail(lane, formatv("out-of-bounds {0} of {1} bytes at address "
                                    "{2} of shared memory, which has {3} bytes",
                                    kind, count, static_cast<int32_t>(address),
                                    bytes.size()));
  return nullptr;
}

uint32_t SharedMemory::race(const Event &event, bool wrote, unsigned lane,
                            uint32_t address) const {
  Wave &wave = access->wave;
  wave.fail(lane, formatv("race on shared memory at address {0}: nothing "
                          "orders this {1} after the {2} by {3}",
                          address, access->writes ? "write" : "read",
                          wrote ? "write" : "read",
                          wave.cluster.describeActor(event.epoch.actor)));
  wave.cluster.quote("the earlier access", event.source);
  return 0;
}

uint32_t SharedMemory::extend(uint32_t history, unsigned lane,
                              uint32_t address) {
  Wave &wave = access->wave;
  if (access->writes) {
    for (uint32_t at = history; at && at != written; at = events[at].earlier)
      if (!wave.hasSeen(events[at].epoch))
        return race(events[at], events[at].write == at, lane, address);
    return written;
  }

  if (!history) {
    wave.fail(lane, formatv("read of unwritten shared memory at address {0}",
                            address));
    return 0;
  }
  const Event &latest = events[history], &write = events[latest.write];
  if (history != latest.write && latest.epoch == access->epoch)
    return history;
  if (events[latest.followedBy].epoch == access->epoch)
    return latest.followedBy;
  if (!wave.hasSeen(write.epoch))
    return race(write, /*wrote=*/true, lane, address);
  if (write.epoch.actor < access->fencedActors &&
      !wave.clock.hasSeen(
          {access->fencedActors + write.epoch.actor, write.epoch.time})) {
    wave.fail(lane,
              formatv("asynchronous read of shared memory at address "
                      "{0}: no proxy fence follows the write by {1}",
                      address, wave.cluster.describeActor(write.epoch.actor)));
    wave.cluster.quote("the write", write.source);
    return 0;
  }
  events.push_back({access->epoch, wave.source(), latest.write, history});
  return events[history].followedBy = events.size() - 1;
}

std::byte *SharedMemory::touchEach(unsigned lane, uint32_t address,
                                   uint32_t count) {
  constexpr uint32_t word = 4;
  for (uint32_t at = address, end = address + count; at < end;) {
    if (historyOf[at] != lastBefore) {
      lastBefore = historyOf[at];
      lastAfter = extend(lastBefore, lane, at);
      if (!lastAfter)
        return nullptr;
    }
    if (end - at >= 4 * word && replaceAll<4 * word>(&historyOf[at]))
      at += 4 * word;
    else if (end - at >= word && replaceAll<word>(&historyOf[at]))
      at += word;
    else
      historyOf[at++] = lastAfter;
  }
  return &bytes[address];
}

bool SharedMemory::write(unsigned lane, uint32_t address, const void *data,
                         uint32_t count, uint32_t alignment) {
  const bool overlaps = address < bytes.size() && historyOf[address] == written;
  std::byte *place = touch(lane, address, count, alignment);
  if (!place)
    return false;
  if (overlaps && std::memcmp(place, data, count) != 0)
    return access->wave.fail(
        lane, formatv("race on shared memory at address {0}: another lane "
                      "writes a different value in the same instruction",
                      address));
  std::memcpy(place, data, count);
  return true;
}

} // namespace tilefuse::simulator
