/* What both examples need. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <tilefuse.h>

#include <stdio.h>
#include <stdlib.h>

static inline void check(tilefuse_status status) {
  if (status != TILEFUSE_OK) {
    fprintf(stderr, "%s\n", tilefuse_last_error());
    exit(1);
  }
}

/* A row-major f32 tensor on the CPU. */
static inline DLTensor describe(float *data, int rank, int64_t *shape) {
  return (DLTensor){.data = data,
                    .device = {kDLCPU, 0},
                    .ndim = rank,
                    .dtype = {kDLFloat, 32, 1},
                    .shape = shape};
}

#endif
