/* A private file that a command keeps from one run to the next, such as a residual. It is an exact
 * proto, encrypted if the output is, and committed with the output. */
#ifndef FX_CLI_OUTPUT_COMPANION_H
#define FX_CLI_OUTPUT_COMPANION_H

#include "cli/output/output.h"

/* Set the path, leave the rest zero, and release it even after a failure. */
typedef struct {
    const char *path;
    fx_model *old;   /* Ready to read, or NULL if there is no file yet. */
    fx_outfile *out; /* For the new contents, through `pipeline` and for `audience`. */
    fx_pipeline pipeline;
    fx_keyring audience;
} cli_companion;

/* Call it between cli_prepare_output and cli_write_prepared, which commits `out`. The caller must
 * check that `old` is a file of its own kind, since that will be replaced without asking. */
fx_status cli_companion_open(cli_companion *companion, cli_session *session, cli_output *output,
                             fx_error *err);
void cli_companion_release(cli_companion *companion);

#endif
