/* What the caller of a long operation decides: threads, and where warnings and progress go. */
#ifndef FX_CORE_BASE_CONTEXT_H
#define FX_CORE_BASE_CONTEXT_H

#include <stdbool.h>
#include <stdint.h>

#include "core/base/error.h"
#include "core/base/readers.h"

/* All zero is valid: one thread, silent. Progress may come from any thread, one at a time. */
typedef struct {
    unsigned threads;
    bool strict; /* Doubts about the input are errors. */
    void (*warn)(void *user, const char *message);
    void (*progress)(void *user, uint64_t done, uint64_t total);
    void *user;
    /* Optional. Who may read every model that was opened so far, and so those that are written. */
    _Atomic fx_readers *readers;
} fx_context;

/* Counts an open file among the inputs. */
void fx_context_add_input(const fx_context *ctx, int fd);
fx_readers fx_context_readers(const fx_context *ctx);

void fx_warn(const fx_context *ctx, const char *fmt, ...) FX_PRINTF(2, 3);

/* A warning about an input that can still be read; under `strict`, a rejection. */
fx_status fx_warn_or_reject(const fx_context *ctx, fx_error *err, const char *fmt, ...)
    FX_PRINTF(3, 4);

/* A monotonic clock. */
double fx_seconds(void);

#endif
