/* Prints how two merged plans differ. */
#ifndef FX_CLI_PLAN_COMPARISON_H
#define FX_CLI_PLAN_COMPARISON_H

#include "cli/input/plan.h"

/* With `defaults_heading`, only values from defaults files count, and it is printed first. */
fx_status cli_compare_plans(fx_plan *a, const fx_plan *b, const char *defaults_heading,
                            size_t *differences, fx_error *err);

#endif
