/* A progress bar on stderr, for a terminal, once work has proved long. */
#ifndef FX_CLI_TERM_PROGRESS_H
#define FX_CLI_TERM_PROGRESS_H

#include <stdint.h>

/* The shape of fx_context's `progress`, and so called by one thread at a time. */
void cli_progress(void *user, uint64_t done, uint64_t total);

#endif
