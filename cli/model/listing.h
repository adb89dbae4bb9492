/* The options with which `inspect` and `diff` choose, order and fold the tensors that they list. */
#ifndef FX_CLI_MODEL_LISTING_H
#define FX_CLI_MODEL_LISTING_H

#include "cli/output/editing.h"
#include "cli/term/fold.h"

extern const cli_option opt_unfold, opt_depth, opt_sort;

#define CLI_LISTING_OPTIONS &opt_unfold, &opt_depth, &opt_sort, &opt_include, &opt_exclude

typedef struct {
    cli_fold_style style;
    bool may_fold; /* A person is reading, or a depth was given. */
} cli_listing;

fx_status cli_read_listing(const cli_args *args, cli_listing *listing, fx_error *err);

/* Replaces each model by a view of the tensors that the globs choose. The session owns it. */
fx_status cli_choose_tensors(cli_session *session, fx_model **models, size_t count, fx_error *err);

fx_status cli_sort_tensors(fx_model *view, cli_order order, fx_error *err);

#endif
