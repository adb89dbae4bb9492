/* One user at a time for a file that is replaced by a rename. */
#ifndef FX_CORE_BASE_LOCK_H
#define FX_CORE_BASE_LOCK_H

#include <stdbool.h>

#include "core/base/error.h"

/* Starts as {0}. */
typedef struct {
    bool is_held;
    int fd;
} fx_lock;

/* Waits for any other holder. If there is no such file, it succeeds and holds nothing. */
fx_status fx_lock_file(fx_lock *lock, const char *path, fx_error *err);
void fx_lock_release(fx_lock *lock);

#endif
