/* The line of Python that loads an output. */
#ifndef FX_CLI_OUTPUT_LOAD_LINE_H
#define FX_CLI_OUTPUT_LOAD_LINE_H

#include "cli/output/target.h"

/* Prints nothing for a proto. */
void cli_print_load_line(const fx_model *model, const cli_output *output);

#endif
