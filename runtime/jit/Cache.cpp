#include "runtime/jit/Cache.h"

#include "runtime/jit/DiskCache.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/MathExtras.h"

#include <deque>
#include <link.h>
#include <mutex>
#include <span>

namespace tilefuse::runtime {
namespace {

std::string findBuildIdNote(const char *notes, size_t size, size_t alignment) {
  for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= size;) {
    const auto *note = reinterpret_cast<const ElfW(Nhdr) *>(notes + offset);
    const size_t contents =
        llvm::alignTo(offset + sizeof *note + note->n_namesz, alignment);
    if (note->n_type == NT_GNU_BUILD_ID)
      return {notes + contents, note->n_descsz};
    offset = llvm::alignTo(contents + note->n_descsz, alignment);
  }
  return "";
}

/// The linker's hash of the library that holds this code, LLVM included. Empty
/// if it was linked without one.
std::string readBuildId() {
  std::string id;
  dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *result) {
        const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
        const uintptr_t here =
            reinterpret_cast<uintptr_t>(&readBuildId) - object->dlpi_addr;
        if (llvm::none_of(segments, [&](const ElfW(Phdr) & segment) {
              return segment.p_type == PT_LOAD &&
                     here - segment.p_vaddr < segment.p_memsz;
            }))
          return 0;
        auto &found = *static_cast<std::string *>(result);
        for (const ElfW(Phdr) &segment : segments)
          if (segment.p_type == PT_NOTE && found.empty())
            found = findBuildIdNote(reinterpret_cast<const char *>(
                                        object->dlpi_addr + segment.p_vaddr),
                                    segment.p_memsz,
                                    std::max<size_t>(segment.p_align, 4));
        return 1;
      },
      &id);
  return id;
}

/// Forgets its oldest entries when full. Modules keep what they have loaded.
class MemoryCache {
public:
  std::optional<Sections> find(const std::string &key) {
    const std::scoped_lock lock(mutex);
    auto found = entries.find(key);
    return found == entries.end() ? std::nullopt : std::optional(found->second);
  }

  void add(const std::string &key, const Sections &entry) {
    const std::scoped_lock lock(mutex);
    auto [position, isNew] = entries.try_emplace(key, entry);
    if (!isNew)
      return;
    oldestFirst.push_back(position);
    for (bytes += getSize(entry); bytes > capacity; oldestFirst.pop_front()) {
      bytes -= getSize(oldestFirst.front()->second);
      entries.erase(oldestFirst.front());
    }
  }

private:
  static size_t getSize(const Sections &entry) {
    size_t size = 0;
    for (const auto &[name, contents] : entry)
      size += contents.size();
    return size;
  }

  static constexpr size_t capacity = size_t{64} << 20;
  std::mutex mutex;
  std::map<std::string, Sections> entries;
  std::deque<decltype(entries)::iterator> oldestFirst;
  size_t bytes = 0;
};

/// Never destroyed, since other threads may compile while the process exits.
MemoryCache &getMemoryCache() {
  static auto *cache = new MemoryCache;
  return *cache;
}

} // namespace

bool canUseDisk() { return !readBuildId().empty(); }

std::string makeCacheKey(std::initializer_list<std::string_view> parts) {
  llvm::BLAKE3 hash;
  hash.update(readBuildId());
  for (std::string_view part : parts) {
    hash.update(concat(part.size(), ":"));
    hash.update(llvm::StringRef(part));
  }
  return llvm::toHex(hash.final<20>(), /*LowerCase=*/true);
}

std::optional<Sections> findInCache(const std::string &key) {
  std::optional<Sections> entry = getMemoryCache().find(key);
  if (entry || !canUseDisk())
    return entry;
  entry = readCacheEntry(key);
  if (entry)
    getMemoryCache().add(key, *entry);
  return entry;
}

void addToCache(const std::string &key, const Sections &entry) {
  getMemoryCache().add(key, entry);
  if (canUseDisk())
    writeCacheEntry(key, entry);
}

} // namespace tilefuse::runtime
