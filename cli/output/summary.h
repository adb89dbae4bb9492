/* What the user is told once a model has been written. */
#ifndef FX_CLI_OUTPUT_SUMMARY_H
#define FX_CLI_OUTPUT_SUMMARY_H

#include "cli/output/target.h"

/* Warns if the output is sound, and still may not serve as its user expects. */
void cli_warn_of_output(cli_session *session, const fx_model *model, const cli_output *output);
/* Tells of what the input holds, and the output does not. */
void cli_note_dropped(const fx_model *input, const cli_output *output);

/* False under --quiet, and when the model itself went to stdout. */
bool cli_wants_summary(const cli_output *output);
/* What was written and, for another program's format, the line of Python that loads it. */
void cli_print_summary(const fx_model *model, const cli_output *output);

#endif
