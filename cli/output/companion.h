/* The file in which a command keeps its state. It is private, locked while it is open, and
 * committed with the output. */
#ifndef FX_CLI_OUTPUT_COMPANION_H
#define FX_CLI_OUTPUT_COMPANION_H

#include "cli/output/output.h"
#include "core/base/lock.h"
#include "pipelines/rounds/state/state.h"

extern const cli_option opt_residual;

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

/* Refuses --residual for an output that is not quantized. */
fx_status cli_check_residual(const cli_args *args, const cli_output *output, fx_error *err);
/* cli_write_prepared, with the file that --residual names. `step` needs no kind. */
fx_status cli_write_with_residual(cli_session *session, const fx_model *model, fx_state_record step,
                                  cli_output *output, fx_error *err);

#endif
