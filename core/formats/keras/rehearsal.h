/* Tries work that may crash or hang in a child process, where it can do no harm. */
#ifndef FX_CORE_FORMATS_KERAS_REHEARSAL_H
#define FX_CORE_FORMATS_KERAS_REHEARSAL_H

#include "core/base/error.h"

typedef struct {
    fx_status (*run)(void *user, fx_error *err);
    void *user;
    unsigned cpu_seconds;  /* Ends a child that spins. */
    unsigned wait_seconds; /* Ends one that is stuck, and so uses no CPU. */
} fx_rehearsal;

/* Returns what `run` did. A crash or a spin is FX_ERR_DATA, and a missed deadline FX_ERR_IO. */
fx_status fx_rehearse(const fx_rehearsal *rehearsal, fx_error *err);

#endif
