/* How far the values of two models are apart, for people. */
#ifndef FX_CLI_MODEL_DIFF_MOVEMENT_H
#define FX_CLI_MODEL_DIFF_MOVEMENT_H

#include "cli/term/fold.h"
#include "core/measure/compare.h"

/* Of a long list, a glance shows this many. */
enum { CLI_LEADERS = 8 };

/* A row for each tensor whose values differ, the worst first. */
fx_status cli_print_every_change(const fx_comparison *c, fx_error *err);

/* The weights that moved most, and then a bar for each layer of `a`, the first model. */
fx_status cli_print_movement(const fx_comparison *c, const fx_model *a, cli_fold_style style,
                             fx_arena *arena, fx_error *err);

#endif
