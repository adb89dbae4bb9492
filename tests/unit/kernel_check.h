/* Holds a table of kernels to the portable one. It needs only libc, so it can be cross-compiled. */
#ifndef FX_TESTS_UNIT_KERNEL_CHECK_H
#define FX_TESTS_UNIT_KERNEL_CHECK_H

#include "core/kernels/kernels.h"

typedef struct {
    const char *failed; /* The first kernel to differ, or NULL. */
    size_t length;      /* At which it did. */
    uint64_t digest;    /* Of all results: the same on every architecture. */
} kernel_verdict;

kernel_verdict check_kernels(const fx_kernels *table);

#endif
