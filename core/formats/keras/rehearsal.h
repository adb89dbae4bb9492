/* Tries a reading that may crash or hang in another process, where it can do no harm.
 *
 * A fork would be unsafe in a host with threads: it runs the fork handlers of every library there,
 * and OpenBLAS's can wait for ever. So the file that holds this code is started afresh. A program
 * is run as it is, and a shared library through the system's loader. Either must then call
 * fx_rehearsal_serve before anything else. */
#ifndef FX_CORE_FORMATS_KERAS_REHEARSAL_H
#define FX_CORE_FORMATS_KERAS_REHEARSAL_H

#include "core/model/model.h"

typedef struct {
    unsigned cpu_seconds;  /* Ends a child that spins. */
    unsigned wait_seconds; /* Ends one that is stuck, and so uses no CPU. */
} fx_rehearsal_limits;

/* Returns what the child made of the model's input, and of its `owned` zip if it has one. A crash
 * or a spin is FX_ERR_DATA, and a missed deadline FX_ERR_IO. */
fx_status fx_rehearse(const fx_model *model, fx_rehearsal_limits limits, fx_error *err);

/* In a child of fx_rehearse, gives `run` an unread model over the same open files, reports, and
 * ends the process. Anywhere else it just returns. */
void fx_rehearsal_serve(fx_status (*run)(fx_model *model, fx_error *err));

#endif
