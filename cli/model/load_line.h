/* The line of Python that loads an output. */
#ifndef FX_CLI_MODEL_LOAD_LINE_H
#define FX_CLI_MODEL_LOAD_LINE_H

#include "cli/model/output.h"

/* Prints nothing for a proto. */
void cli_print_load_line(const fx_model *model, const cli_output *output, bool flat);

#endif
