/* Temporary files, any number of them, noted where a signal handler can find them. */
#ifndef FX_CORE_BASE_TEMPORARY_H
#define FX_CORE_BASE_TEMPORARY_H

#include <signal.h>
#include <sys/types.h>

/* For a file that belongs beside no other: TMPDIR, or else /tmp. */
const char *fx_temporary_folder(void);

/* Returns a descriptor for a new file, or -1 with errno set. `path` is borrowed until the same
 * pointer is given to fx_temporary_forget, which leaves the file alone. */
int fx_temporary_create(const char *path, mode_t mode);
void fx_temporary_forget(const char *path);
/* For a signal handler, before it dies. */
void fx_temporary_remove_all(void);

/* Signals to this thread wait from the first call until the second, which takes its result. */
sigset_t fx_signals_hold(void);
void fx_signals_resume(const sigset_t *before);

#endif
