/* The files that OpenFL truncates and rewrites in place, and so may be found half written. */
#ifndef FX_CLI_INPUT_CHECKPOINT_H
#define FX_CLI_INPUT_CHECKPOINT_H

#include "cli/session/session.h"

/* A proto that ends between two tensors still parses. So this holds its names and shapes to those
 * of the init file or, if that cannot be read, of the history's latest round. With neither, it
 * passes, and `was_compared` is false. */
fx_status cli_check_whole(cli_session *session, const fx_model *model, bool *was_compared,
                          fx_error *err);

/* Opens exactly that path, to which --select does not apply. The session frees the model. */
fx_status cli_open_checkpoint(cli_session *session, const char *path, fx_model **model,
                              fx_error *err);

#endif
