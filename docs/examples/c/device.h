// What decode.cpp needs of a device: the CPU, or with WITH_CUDA the first GPU.
#ifndef DEVICE_H
#define DEVICE_H

#include <tilefuse.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>

#ifdef WITH_CUDA
#include <cuda.h>

class Device {
public:
  static constexpr DLDevice id = {kDLCUDA, 0};

  Device() {
    CUcontext context = nullptr;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, id.device_id));
    check(cuCtxSetCurrent(context));
    // A stream of this kind waits for the copies below, and they for it.
    check(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  }

  void *allocate(size_t bytes) {
    CUdeviceptr address = 0;
    check(cuMemAlloc(&address, bytes));
    return reinterpret_cast<void *>(address);
  }
  void release(void *data) { check(cuMemFree(toAddress(data))); }
  void write(void *to, const void *from, size_t bytes) {
    check(cuMemcpyHtoD(toAddress(to), from, bytes));
  }
  void read(void *to, void *from, size_t bytes) {
    check(cuMemcpyDtoH(to, toAddress(from), bytes));
  }

  /// Captures what `enqueue` puts on a stream. Nothing runs until a replay.
  void record(const std::function<void(void *)> &enqueue) {
    CUgraph captured = nullptr;
    check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    enqueue(stream);
    check(cuStreamEndCapture(stream, &captured));
    check(cuGraphInstantiateWithFlags(&graph, captured, 0));
    check(cuGraphDestroy(captured));
  }
  void replay() { check(cuGraphLaunch(graph, stream)); }
  void finish() {
    check(cuStreamSynchronize(stream));
    check(cuGraphExecDestroy(graph));
  }

private:
  static CUdeviceptr toAddress(void *data) {
    return reinterpret_cast<CUdeviceptr>(data);
  }
  static void check(CUresult result) {
    const char *text = "an unknown error";
    if (result == CUDA_SUCCESS)
      return;
    cuGetErrorString(result, &text);
    std::fprintf(stderr, "CUDA: %s\n", text);
    std::exit(1);
  }

  CUstream stream = nullptr;
  CUgraphExec graph = nullptr;
};

#else

class Device {
public:
  static constexpr DLDevice id = {kDLCPU, 0};

  void *allocate(size_t bytes) { return new char[bytes]; }
  void release(void *data) { delete[] static_cast<char *>(data); }
  void write(void *to, const void *from, size_t bytes) {
    std::memcpy(to, from, bytes);
  }
  void read(void *to, void *from, size_t bytes) { write(to, from, bytes); }

  void record(const std::function<void(void *)> &enqueue) { step = enqueue; }
  void replay() { step(nullptr); }
  void finish() {}

private:
  std::function<void(void *)> step;
};

#endif
#endif
