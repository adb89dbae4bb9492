/* Keeps a model from harming what lies at its name, and text from ending up in the model. */
#ifndef FX_CLI_OUTPUT_TARGET_H
#define FX_CLI_OUTPUT_TARGET_H

#include "cli/output/output.h"

/* False for a descriptor, a pipe, a device or a folder. */
bool cli_can_be_file(const char *path);
/* True if the output goes where that descriptor does. */
bool cli_shares_descriptor(const cli_output *output, int descriptor);

/* Refuses --json if it would end up inside the model. */
fx_status cli_check_room_for_json(const cli_session *session, const cli_output *output,
                                  fx_error *err);

/* Fails if a message has ended up inside the model, as after 2>&1. Call it last of all. */
fx_status cli_check_unspoiled(const cli_output *output, fx_error *err);

/* Gets leave to replace `path`, if it exists: from --force, or from the user. Never for a key. */
fx_status cli_may_replace(const cli_session *session, const char *path, bool *replace,
                          fx_error *err);

#endif
