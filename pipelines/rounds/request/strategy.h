/* How a round is to be worked: its method, its optimizer, and the settings of both. The tables of
 * the methods and optimizers drive the parsing, the ranges, the defaults and the help. */
#ifndef FX_PIPELINES_ROUNDS_REQUEST_STRATEGY_H
#define FX_PIPELINES_ROUNDS_REQUEST_STRATEGY_H

#include "pipelines/rounds/combine/method.h"
#include "pipelines/rounds/step/optimizer.h"

/* Those that go with any method. */
enum { FX_CLIP, FX_UPDATES, FX_PARTIAL, FX_BAD_SITES, FX_RANK, FX_ROUND_SETTINGS };

typedef enum { FX_REFUSE_BAD_SITES, FX_SKIP_BAD_SITES, FX_KEEP_BAD_SITES } fx_bad_sites;
enum { FX_FULL_RANK = INT32_MAX };

/* A plain value, which starts as {0}. Choose its method and any optimizer, then set the rest. Each
 * array is in the order of its table. Every fault is FX_ERR_USAGE. */
typedef struct {
    const fx_method *method;
    const fx_optimizer *optimizer; /* Optional. */
    double method_settings[FX_MAX_SETTINGS], optimizer_settings[FX_MAX_SETTINGS];
    double settings[FX_ROUND_SETTINGS]; /* Zero is off. */
    bool has_dtype;
    fx_dtype dtype; /* Of the result's floats. */
} fx_strategy;

/* NULL after the last. The first method is the default. */
const char *fx_method_name(size_t index);
const char *fx_optimizer_name(size_t index);

/* A NULL name is the default. */
fx_status fx_strategy_choose_method(fx_strategy *strategy, const char *name, fx_error *err);
fx_status fx_strategy_choose_optimizer(fx_strategy *strategy, const char *name, fx_error *err);
/* A NULL name leaves each tensor in the sites' dtype. */
fx_status fx_strategy_choose_dtype(fx_strategy *strategy, const char *name, fx_error *err);
/* `option` is what the user knows the setting as. */
fx_status fx_strategy_set(fx_strategy *strategy, const char *name, const char *text,
                          const char *option, fx_error *err);

/* What a setting means, and its default for each method or optimizer that has it. */
fx_line fx_strategy_help(const char *name);

#endif
