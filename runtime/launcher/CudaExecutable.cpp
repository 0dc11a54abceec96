#include "runtime/launcher/CudaExecutable.h"

#include "runtime/launcher/ElementType.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tilefuse::runtime {
namespace {

constexpr int64_t maxGrid = std::numeric_limits<int32_t>::max();
constexpr uint32_t maxPortableCluster = 8;
/// Kernels give the copy engine 32-bit signed coordinates.
constexpr int64_t maxDescriptorExtent = std::numeric_limits<int32_t>::max();
constexpr uint64_t descriptorStrideUnit = 16;

/// Copies that fill with zero only need to know the size of an element.
int getTensorMapType(int64_t elementBytes) {
  constexpr int types[] = {cuda::tensorMapUint8, cuda::tensorMapUint16,
                           cuda::tensorMapUint32, cuda::tensorMapUint64};
  return types[std::countr_zero(static_cast<uint64_t>(elementBytes))];
}

} // namespace

CudaExecutable::~CudaExecutable() {
  const gpu::AllowDuringCapture allow(driver);
  unload();
}

void CudaExecutable::unload() {
  // This fails only while the process exits, when there is nothing to free.
  if (library)
    driver.unloadLibrary(library);
  library = nullptr;
  kernels.clear();
}

Status CudaExecutable::loadIntoContext() const {
  for (size_t i = 0; i < kernels.size(); ++i) {
    cuda::Handle function = nullptr;
    TILEFUSE_TRY(driver.check(driver.getKernelFunction(&function, kernels[i]),
                              "load kernel ", plan.kernels[i].name));
  }
  return {};
}

Status CudaExecutable::loadImage(const std::string &image,
                                 unsigned jitOptionCount) {
  unload();
  cuda::Handle loaded = nullptr;
  TILEFUSE_TRY(
      driver.check(driver.loadLibrary(&loaded, image.c_str(),
                                      jitOptionCount ? jitOptions : nullptr,
                                      jitOptionCount ? jitValues : nullptr,
                                      jitOptionCount, nullptr, nullptr, 0),
                   "load code for ", code.target, " with a ",
                   driver.getVersionName(), " driver"));
  library = loaded;

  for (const Kernel &kernel : plan.kernels) {
    cuda::Handle &handle = kernels.emplace_back();
    cuda::Error error = driver.getKernel(&handle, library, kernel.name.c_str());
    if (error == 0 && kernel.sharedBytes > 0)
      error = driver.setKernelAttribute(cuda::kernelMaxDynamicSharedBytes,
                                        static_cast<int>(kernel.sharedBytes),
                                        handle, device.getHandle());
    if (error == 0 && kernel.cluster > maxPortableCluster)
      error = driver.setKernelAttribute(cuda::kernelAllowsLargeClusters, 1,
                                        handle, device.getHandle());
    TILEFUSE_TRY(driver.check(error, "set up kernel ", kernel.name));
  }
  // With lazy loading, only this shows whether the driver accepts the image.
  return loadIntoContext();
}

Status CudaExecutable::load() {
  const gpu::AllowDuringCapture allow(driver);
  return device.inContext([&] {
    if (!code.binary.empty()) {
      // A cubin from a newer ptxas can be too new for the driver.
      Status status = loadImage(code.binary, 0);
      if (!status.failed() || code.assembly.empty())
        return status;
    }
    Status status = loadImage(code.assembly, std::size(jitOptions));
    if (status.failed() && jitLog[0] != '\0')
      return fail(status.code(), status.message(), "\n", jitLog);
    return status;
  });
}

Status CudaExecutable::prepare() const {
  const gpu::AllowDuringCapture allow(driver);
  return device.inContext([&] { return loadIntoContext(); });
}

Status CudaExecutable::encode(const Descriptor &descriptor,
                              const int64_t *values,
                              cuda::TensorMap &map) const {
  const size_t rank = descriptor.box.size();
  const int64_t elementBytes = getByteSize(descriptor.type);
  uint64_t extents[Descriptor::maxRank], strides[Descriptor::maxRank];
  uint32_t box[Descriptor::maxRank], steps[Descriptor::maxRank];
  // The driver counts axes from the innermost, and takes no stride for that.
  for (size_t i = 0; i < rank; ++i) {
    const size_t axis = rank - 1 - i;
    const int64_t extent = values[descriptor.extents[axis]];
    if (extent == 0) {
      // The driver cannot describe an empty tensor, and no kernel copies one.
      map = {};
      return {};
    }
    if (extent > maxDescriptorExtent)
      return fail(TILEFUSE_INVALID_ARGUMENT, "an axis of ", extent,
                  " elements is too long for ", code.target,
                  ", whose limit is ", maxDescriptorExtent);
    extents[i] = extent;
    strides[i] = extent == 1
                     ? descriptorStrideUnit
                     : static_cast<uint64_t>(values[descriptor.strides[axis]]) *
                           elementBytes;
    box[i] = descriptor.box[axis];
    steps[i] = 1;
  }
  const int swizzle =
      cuda::tensorMapNoSwizzle +
      static_cast<int>(std::bit_width(descriptor.swizzleBytes / 32));
  return driver.check(driver.encodeTensorMap(
                          &map, getTensorMapType(elementBytes), rank,
                          reinterpret_cast<void *>(values[descriptor.data]),
                          extents, strides + 1, box, steps,
                          cuda::tensorMapNoInterleave, swizzle,
                          cuda::tensorMapPromote128, cuda::tensorMapFillZero),
                      "describe a tensor to the copy engine");
}

Status CudaExecutable::enqueue(const Launch &launch) const {
  auto *maps = static_cast<cuda::TensorMap *>(__builtin_alloca_with_align(
      sizeof(cuda::TensorMap) * plan.descriptors.size(),
      8 * alignof(cuda::TensorMap)));
  for (size_t i = 0; i < plan.descriptors.size(); ++i)
    TILEFUSE_TRY(encode(plan.descriptors[i], launch.values, maps[i]));

  size_t next = plan.kernels.size();
  auto start = [&](size_t i, unsigned items, void **parameters) {
    const Kernel &kernel = plan.kernels[i];
    cuda::LaunchAttribute attributes[2];
    unsigned count = 0;
    if (kernel.cluster > 1)
      attributes[count++] = {cuda::launchClusterDimension,
                             {kernel.cluster, 1, 1}};
    // It may only run beside the kernel that it was compiled to follow.
    if (std::exchange(next, i + 1) == i && kernel.startsEarly)
      attributes[count++] = {cuda::launchBeforePreviousEnds, {1}};
    const cuda::LaunchConfig config{.grid = {items * kernel.cluster, 1, 1},
                                    .block = {kernel.threads, 1, 1},
                                    .sharedBytes = kernel.sharedBytes,
                                    .stream = launch.stream,
                                    .attributes = count ? attributes : nullptr,
                                    .attributeCount = count};
    return driver.check(driver.launch(&config, kernels[i], parameters, nullptr),
                        "launch kernel ", kernel.name);
  };
  return startKernels(plan, launch, start, maps);
}

Status CudaExecutable::launch(const Launch &launch) const {
  TILEFUSE_TRY(checkItems(plan, launch, [](const Kernel &kernel) {
    return maxGrid / kernel.cluster;
  }));
  return device.inContext([&] { return enqueue(launch); });
}

} // namespace tilefuse::runtime
