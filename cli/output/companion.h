/* The file in which a command keeps its state. It is private, locked while it is open, and
 * committed with the output. */
#ifndef FX_CLI_OUTPUT_COMPANION_H
#define FX_CLI_OUTPUT_COMPANION_H

#include "cli/output/output.h"
#include "core/base/lock.h"
#include "pipelines/rounds/state/state.h"

/* Set the path and the kind, leave the rest zero, and release it even after a failure. */
typedef struct {
    const char *path, *kind;
    fx_state last;          /* It has taken no step if there is no file yet. */
    fx_state_target target; /* For the next one. */

    fx_lock lock;
    fx_model *old;
    fx_outfile *out;
    fx_pipeline pipeline;
    fx_keyring audience;
} cli_companion;

/* Call it between cli_prepare_output and cli_write_prepared, which commits the target. */
fx_status cli_companion_open(cli_companion *companion, cli_session *session, cli_output *output,
                             fx_error *err);
void cli_companion_release(cli_companion *companion);

#endif
