/* What the user is told of a model that is written. */
#ifndef FX_CLI_OUTPUT_SUMMARY_H
#define FX_CLI_OUTPUT_SUMMARY_H

#include "cli/output/target.h"

/* Before the write: refuses a rate that ruins the model, and an init file that OpenFL would train
 * without ever saving. */
fx_status cli_check_usable(cli_session *session, const fx_model *model, const cli_output *output,
                           fx_error *err);
void cli_warn_of_misleading_name(const cli_output *output);
/* Tells of what the input holds, and the output does not. */
void cli_note_dropped(const fx_model *input, const cli_output *output);

/* False under --quiet, and when the model itself went to stdout. */
bool cli_wants_summary(const cli_output *output);
/* What was written and, for another program's format, the line of Python that loads it. */
void cli_print_summary(const fx_model *model, const cli_output *output);

#endif
